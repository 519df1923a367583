"""`nicbus get`, `explain`, `check` and `bundle`, with nothing but a kubeconfig."""

import json
import re
import sys
import tarfile
from pathlib import Path

import pytest
import yaml

from tests.support import NICBUS, Driver, opaque, request, wait_for

ONE_ADDRESS = {"subnet": "192.0.2.0/24", "rangeStart": "192.0.2.9", "rangeEnd": "192.0.2.9"}
POOLED = {"interface": {"name": "net1"}, "ipam": {"ranges": [ONE_ADDRESS]}}


def attempt(cluster, *args):
    return cluster.control_plane.attempt(*NICBUS, *args, "-n", cluster.api.namespace)


def items(cluster, *args):
    return json.loads(attempt(cluster, "get", *args, "-o", "json").stdout)["items"]


def explained(cluster, pod, *patterns):
    wait_for(
        lambda: attempt(cluster, "explain", f"pod/{pod.name}").stdout,
        until=lambda said: all(re.search(pattern, said) for pattern in patterns),
        timeout_s=20,
    )


def selecting(cluster, expression):
    return cluster.claim(selectors=[{"cel": {"expression": expression}}])


def kubeconfig_for_a_tenant(cluster):
    """The flag for a user who may read only the namespace's pods, claims and Events."""
    resources = "--resource=pods,events,resourceclaims,resourceclaimtemplates"
    cluster.kubectl("create", "role", "reader", "--verb=get,list", resources)
    account = f"--serviceaccount={cluster.api.namespace}:default"
    cluster.kubectl("create", "rolebinding", "reader", "--role=reader", account)
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": cluster.kubectl("create", "token", "default").strip()}
    (path := cluster.kubeconfig.with_name("tenant")).write_text(json.dumps(config))
    return f"--kubeconfig={path}"


def test_each_reason_for_a_wait_is_told_apart(cluster, node):
    dead, *_ = node.add_nics(["dead0", "data0", "data1", "data2", "data3"])
    dead.set_carrier(False)
    Driver(node).start()
    holder = cluster.start_pod(cluster.claim("data0", POOLED), name="holder")
    read = 'device.attributes["dra.net"]'
    waits = [
        (cluster.claim("dead0"), "Tainted for NoCarrier: .*/dead0.*check the cable"),
        (cluster.claim("data0"), "held by .*holder"),
        (cluster.claim("dtaa1"), 'nearest values of ifName are "data1"'),
        (selecting(cluster, f'{read}.ifname == "data1"'), "did you mean ifName"),
        (cluster.claim(count=9), "asks for 9 devices, and no node has more than 5"),
        (cluster.claim_devices([request(None, class_name="dra-net")]), "Did you mean dra.net"),
        (cluster.claim("data1", POOLED), "pool is full, and held by .*holder"),
        (cluster.claim("data2", {"interface": {"mtu": "big"}}), 'refused: .*mtu is "big"'),
    ]
    pods = [cluster.pod(claim) for claim, _ in waits]

    for pod, (_, reason) in zip(pods, waits, strict=True):
        explained(cluster, pod, "waits", reason)
    explained(cluster, holder, "runs on", r"nic +net1 +192\.0\.2\.9/24 +data0")

    assert [one["link"] for one in items(cluster, "devices", "--unhealthy")] == ["dead0"]
    [address] = items(cluster, "addresses")
    assert (address["name"], address["pods"]) == ("192.0.2.9", ["holder"])
    assert [one["pods"] for one in items(cluster, "claims") if one["state"] == "Ready"] == [
        ["holder"]
    ]
    [row] = items(cluster, "nodes", "--node", node.name)
    assert (row["ready"], row["devices"], row["free"], row["unhealthy"]) == (True, 5, 1, 1)
    table = attempt(cluster, "get", "devices", "-o", "wide").stdout
    assert re.search(rf"^{node.name} +data0 +data0 +no +\S*holder", table, re.M)

    as_tenant = kubeconfig_for_a_tenant(cluster)
    assert "net1" in attempt(cluster, "explain", "pod/holder", as_tenant).stdout
    assert "holder" in attempt(cluster, "get", "claims", as_tenant).stdout
    unsure = attempt(cluster, "explain", f"pod/{pods[0].name}", as_tenant)
    assert "can't tell why" in unsure.stdout
    assert "you may not read" in unsure.stderr

    node.driver.stop("netagent")
    explained(cluster, cluster.pod(cluster.claim("data3")), "netagent|DriverNotReady")


def invent(api, name, **odd):
    """A node with four rails. Each keyword is a rail, with what differs or None."""
    api.create({"kind": "Node", "metadata": {"name": name, "labels": {"rack": name[0]}}})
    devices = []
    for rail in (f"rail{n}" for n in range(4)):
        if (differs := odd.get(rail, {})) is not None:
            usual = {"ifName": rail, "mtu": 9000, "speed": 400000, "firmware": "1.0"}
            said = usual | {"type": "device", "switch": f"{name[0]}-{rail}"} | differs
            attributes = {
                f"dra.net/{key}": {"int" if isinstance(value, int) else "string": value}
                for key, value in said.items()
            }
            devices.append({"name": rail, "attributes": attributes})
    pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": "dra.net", "nodeName": name, "pool": pool, "devices": devices}
    api.create({"kind": "ResourceSlice", "metadata": {"name": name}, "spec": spec})


def test_check_names_the_odd_nodes_and_not_those_of_another_rack(control_plane):
    api = control_plane.api
    for name in ("a1", "a2", "a3", "b1", "b2"):
        invent(api, name)
    assert attempt(control_plane, "check").stdout == "5 nodes compared: 0 findings\n"
    invent(api, "a4", rail0={"switch": "a-rail1"}, rail1={"switch": "a-rail0"})
    invent(api, "a5", rail2=None, rail3={"mtu": 1500, "speed": 100000, "firmware": "0.9"})

    done = attempt(control_plane, "check", "-o", "json")

    assert done.returncode == 1
    assert {tuple(one.values())[:3] for one in json.loads(done.stdout)["findings"]} == {
        *(("a4", rail, "switch") for rail in ("rail0", "rail1")),
        *(("a5", "rail3", what) for what in ("mtu", "speed", "firmware")),
        ("a5", "rail2", "missing"),
    }
    assert attempt(control_plane, "check", "-l", "rack=b").returncode == 0
    assert len(items(control_plane, "devices", "-l", "rack=b")) == 8


def test_a_bundle_has_no_secret_and_says_what_it_lacks(control_plane):
    configs = [
        opaque({"env": {"KEY": "hunter2"}}),
        opaque({"key": "hunter2"}, driver="example.com"),
    ]
    claim = control_plane.claim_devices([request(None)], configs, name="with-secrets")
    control_plane.api.patch(claim.kind, claim.name, {"metadata": {"annotations": {"a": "hunter2"}}})
    path = control_plane.folder / f"{claim.uid}.tar.gz"

    done = attempt(control_plane, "bundle", path)

    with tarfile.open(path) as archive:
        text = b"".join(archive.extractfile(member).read() for member in archive).decode()
    assert "with-secrets" in text
    assert "hunter2" not in text
    assert "no pod of nicbus's was found" in done.stderr
    assert "File exists" in attempt(control_plane, "bundle", path).stderr


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (("get", "nodes", "--context=other"), "other"),
        (("get", "nodes", "--kubeconfig=/nowhere"), "/nowhere"),
        (("get", "nodes", "-l", "a b c"), "selector|requirement"),
        (("--context", "other", "get", "nodes"), "other"),
        (("get", "things"), "use devices, claims"),
        (("explain", "pod/../x"), "not one pod/NAME"),
        (("explain", "pod/none"), "there is no pod none"),
    ],
)
def test_a_slip_is_named(control_plane, args, cause):
    done = attempt(control_plane, *args)
    assert done.returncode == 2
    assert re.search(cause, done.stderr.splitlines()[-1])


def test_kubectl_runs_them_as_a_plugin_and_they_load_nothing_of_linuxs(control_plane):
    plane = control_plane.control_plane
    invent(control_plane.api, "a1")
    env = {"PATH": f"{Path(sys.executable).parent}:{plane.env['PATH']}"}

    done = plane.attempt(
        "kubectl", "nicbus", "get", "nodes", env=env | {"PYTHONPROFILEIMPORTTIME": "1"}
    )

    assert re.search(r"^a1 +yes +4 +4", done.stdout, re.M)
    assert not re.findall(r"\| +(pyroute2|uvloop|nats|grpc|nicbus_netagent)$", done.stderr, re.M)
