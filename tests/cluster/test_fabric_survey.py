"""What `nicbus test` makes of a cluster before it starts a pod, on invented nodes."""

import pytest

from nicbus.base.errors import Fatal
from nicbus.kube.client import connect
from nicbus.settings.model import Settings
from nicbus_cli.cluster.reader import Cluster
from nicbus_cli.fabric import images, survey
from tests.support import NICBUS, device_class


def device(name, taint=None, **attributes):
    values = {
        f"dra.net/{key}": {"string": text} for key, text in (attributes | {"ifName": name}).items()
    }
    taints = (
        [dict(zip(("key", "value", "effect"), (*taint, "NoSchedule"), strict=True))]
        if taint
        else []
    )
    return {"name": name, "attributes": values, "taints": taints}


def add_node(api, name, *devices, ready="True", kind=None):
    status = {"conditions": [{"type": "Ready", "status": ready}]}
    metadata = {"name": name, "labels": {"node.kubernetes.io/instance-type": kind} if kind else {}}
    api.create({"kind": "Node", "metadata": metadata, "status": status})
    pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": "dra.net", "nodeName": name, "pool": pool, "devices": devices}
    if devices:
        api.create({"kind": "ResourceSlice", "metadata": {"name": name}, "spec": spec})


async def read(cluster, work):
    with cluster.control_plane.entered():
        async with await connect(Settings(kubeconfig=str(cluster.kubeconfig))) as api:
            return await work(Cluster(api, cluster.api.namespace))


async def test_each_node_is_claimed_blamed_or_untested(control_plane):
    api, usual = control_plane.api, [device("a"), device("b")]
    add_node(api, "usual", *usual)
    add_node(api, "renamed", device("x9"), device("x10"))
    add_node(api, "vfs", *(device(f"{pf}v{n}", pfName=pf) for pf in "ab" for n in range(3)))
    add_node(api, "short", device("b"))
    add_node(api, "cut", device("a", ("dra.net/unhealthy", "NoCarrier")), device("b"))
    add_node(api, "drained", device("a"), device("b", ("example.com/drain", "")))
    add_node(api, "down", *usual, ready="False")
    add_node(api, "bare")

    plan = await read(control_plane, lambda c: survey.take(c, "dra.net", "", needs_quiet=False))

    assert {
        node: " ".join(f"{link.rail}={chosen.link}" for link, chosen in own.items())
        for node, own in plan.to_claim.items()
    } == {
        "usual": "a=a b=b",
        "renamed": "a=x9 b=x10",
        "vfs": "a=av0 b=bv0",
        "short": "b=b",
        "cut": "b=b",
        "drained": "a=a",
    }
    assert {str(link): fault[:22] for link, fault in plan.faults.items()} == {
        "cut/a": "it has no carrier",
        "short/a": "the node does not offe",
    }
    assert sorted(entry.where for entry in plan.untested) == ["bare", "down", "drained/b"]


async def test_what_most_nodes_lack_or_one_node_has_lost_is_no_pass(control_plane):
    api, rails = control_plane.api, device_class("rails")
    rails["spec"]["selectors"] = [
        {"cel": {"expression": 'device.attributes["dra.net"].ifName != "storage"'}}
    ]
    api.create(rails)
    for number in range(5):
        add_node(api, f"gpu{number}", *map(device, "ab" if number < 2 else "a"), kind="gpu")
    add_node(api, "lost", device("storage"), kind="gpu")
    add_node(api, "other", device("storage"), kind="cpu")

    plan = await read(control_plane, lambda c: survey.take(c, "rails", "", needs_quiet=False))

    assert [(f.where, f.what[:26]) for f in plan.findings] == [("b", "only 2 of 5 nodes offer it")]
    assert [entry.where for entry in plan.untested] == ["lost"]


async def test_the_prober_gets_the_image_of_nicbus_and_of_no_pod_that_poses_as_it(control_plane):
    def add_pod(name, is_privileged):
        security = {"privileged": is_privileged}
        container = {"name": "netagent", "image": name, "securityContext": security}
        spec = {"nodeName": name, "containers": [container], "imagePullSecrets": [{"name": "key"}]}
        metadata = {"name": name, "labels": {"app.kubernetes.io/name": "nicbus"}}
        control_plane.api.create({"kind": "Pod", "metadata": metadata, "spec": spec})

    def find(cluster):
        return images.for_probers(cluster, ["real", "posing"], "")

    add_pod("posing", False)
    with pytest.raises(Fatal, match="give --probe-image"):
        await read(control_plane, find)
    add_pod("real", True)
    assert {own[:2] for own in (await read(control_plane, find)).values()} == {("real", ("key",))}


@pytest.mark.parametrize(
    ("name", "config", "words"),
    [
        ("rail", {}, "there is no DeviceClass rail: did you mean rails?"),
        ("rails", {"interface": {"mtu": "big"}}, "the config of class rails is invalid: "),
        ("rails", {"interface": {"name": "net1"}}, "can't give one pod a node's 2 links: "),
        ("rails", {"namespaces": ["ml"]}, "class rails is not for namespace default"),
    ],
)
def test_a_class_that_no_pod_could_use_is_refused_at_once(control_plane, name, config, words):
    add_node(control_plane.api, "gpu1", device("a"), device("b"))
    control_plane.api.create(device_class("rails", config))
    done = control_plane.control_plane.attempt(*NICBUS, "test", name)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr
