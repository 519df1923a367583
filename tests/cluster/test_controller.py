"""`nicbus controller` on a real API server, with invented nodes and claims."""

import time

from nicbus.kube.locks import CLAIM_UID, OUR_LOCKS
from nicbus_lab.controller import LEASE, kubeconfig_of
from tests.support import IMAGE, device_class, wait_for
from tests.support.invented import add_claim, index_manifest, lock_manifest, pooled_class


def holder(api):
    return api.get(*LEASE)["spec"].get("holderIdentity", "")


def test_one_controller_leads_and_another_follows_it_however_it_ends(
    control_plane, start_controller
):
    api, brief = control_plane.api, "--lease-duration=10s"
    first = start_controller(control_plane, brief, "--hostname-override=first")
    second = start_controller(control_plane, brief, "--hostname-override=second", wait=False)
    wait_for(lambda: second.http_get("/readyz")[0] == 200)
    assert not second.is_leading()
    assert holder(api).startswith("first_")

    first.process.freeze()
    second.wait_leading()
    first.process.thaw()
    assert not first.is_leading()
    first.process.wait_output("lost the Lease")
    assert holder(api).startswith("second_")

    first.process.freeze()
    assert second.process.stop() == 0
    assert holder(api) == ""
    first.process.thaw()
    first.wait_leading()


def locks(api):
    """Each lock's name, and whether a claim holds it."""
    listed = api.list("IPAddress", labels=OUR_LOCKS)
    return {lock["metadata"]["name"]: CLAIM_UID in lock["metadata"]["labels"] for lock in listed}


def add_node(api, name, ready, *taints):
    spec = {"taints": [{"key": key, "effect": "NoExecute"} for key in taints]}
    status = {"conditions": [{"type": "Ready", "status": ready}]}
    api.create({"kind": "Node", "metadata": {"name": name}, "spec": spec, "status": status})


def test_it_frees_what_a_retired_node_left_and_nothing_that_a_pod_may_have(
    control_plane, start_controller
):
    api = control_plane.api
    api.create(pooled_class("lan", "192.0.2.0/24", sticky=True))
    add_node(api, "cut-off", "Unknown")
    add_node(api, "retired", "Unknown")
    add_node(api, "switched-off", "Unknown", "node.kubernetes.io/out-of-service")
    pods = {"metadata": {"labels": {"app": "web"}}}
    pods["spec"] = {"containers": [{"name": "main", "image": IMAGE}]}
    spec = {"replicas": 1, "selector": {"matchLabels": {"app": "web"}}, "template": pods}
    api.create({"kind": "StatefulSet", "metadata": {"name": "web"}, "spec": spec})
    gone = {"namespace": api.namespace, "name": "gone", "uid": "gone"}
    for number, holder, node, replica in (
        (1, gone, "cut-off", ""),
        (2, gone, "retired", ""),
        (3, gone, "retired", "web-0"),
        (4, add_claim(api, "lingers", "lan", "retired"), "retired", ""),
        (5, gone, "switched-off", ""),
        (6, None, "retired", "web-1"),
    ):
        replica = replica and f"{api.namespace}/{replica}"
        api.create(
            lock_manifest(f"192.0.2.{number}/24", holder, node, replica=replica, class_name="lan")
        )
    api.create(index_manifest("retired", 0))
    controller = start_controller(control_plane, "--retired-node-grace=2s")

    def wait_left(held, *kept):
        expected = dict.fromkeys(held.split(), True) | dict.fromkeys(kept, False)
        wait_for(lambda: locks(api), until=expected.__eq__)

    wait_left("192.0.2.1 192.0.2.2 192.0.2.3 192.0.2.4", "100::")
    deleted_at = time.monotonic()
    api.delete("Node", "retired")
    wait_left("192.0.2.1 192.0.2.4", "192.0.2.3", "100::")
    assert time.monotonic() - deleted_at > 2

    api.delete("ResourceClaim", "lingers")
    api.delete("StatefulSet", "web")
    wait_left("192.0.2.1")
    orphaned = 'nicbus_pool_addresses{network="lan",range="192.0.2.1-192.0.2.254",state="orphaned"}'
    wait_for(lambda: controller.metrics()[orphaned] == 1)


def test_a_class_gets_an_event_each_time_that_it_turns_invalid_or_its_pool_fills(
    control_plane, start_controller
):
    api = control_plane.api
    api.create(device_class("mistyped", {"interface": {"mtu": "big"}}))
    api.create(pooled_class("tiny", "192.0.2.9/32"))
    lock = lock_manifest("192.0.2.9/32", add_claim(api, "a", "tiny", "n"), "n", class_name="tiny")
    api.create(lock)
    controller = start_controller(control_plane)

    (invalid,) = wait_for(lambda: api.events("DeviceClass", "mistyped", "InvalidConfig"))
    assert 'interface.mtu (in the DeviceClass\'s config) is "big"' in invalid["message"]
    wait_for(lambda: "PoolFull" in control_plane.kubectl("describe", "deviceclass", "tiny"))
    assert controller.metrics()['nicbus_class_valid{class="mistyped"}'] == 0

    api.delete("IPAddress", "192.0.2.9")
    used = 'nicbus_pool_addresses{network="tiny",range="192.0.2.9-192.0.2.9",state="used"}'
    wait_for(lambda: controller.metrics()[used] == 0)
    api.create(lock)
    wait_for(lambda: [event["count"] for event in api.events("DeviceClass", "tiny")] == [2])

    api.delete("DeviceClass", "mistyped")
    wait_for(lambda: not any("mistyped" in series for series in controller.metrics()))


def test_its_token_may_change_only_what_is_nicbuss(control_plane):
    api, kubeconfig = control_plane.api, kubeconfig_of(control_plane)
    add_node(api, "worker", "True")
    api.create(lock_manifest("192.0.2.1/24", None, "worker", replica="default/web-0"))
    parent = {"parentRef": {"resource": "gateways", "group": "example.com", "name": "g"}}
    api.create({"kind": "IPAddress", "metadata": {"name": "192.0.2.2"}, "spec": parent})
    api.create({"kind": "EndpointSlice", "metadata": {"name": "theirs"}, "addressType": "IPv4"})

    def refusal(command):
        options = (f"--kubeconfig={kubeconfig}", "-n", api.namespace, "--dry-run=server")
        done = control_plane.control_plane.attempt("kubectl", *command.split(), *options)
        return done.stderr if done.returncode else ""

    wait_for(lambda: "only a Node's leaf group" in refusal("label node worker rack=r7"))
    assert "only a Node's leaf group" in refusal("taint node worker k=v:NoExecute")
    assert "only nicbus's IPAddresses" in refusal("delete ipaddress 192.0.2.2")
    assert "only its own EndpointSlices" in refusal("delete endpointslice theirs")
    assert "cannot create" in refusal("create configmap any")
    assert refusal("label node worker dra.net/leaf-group=a") == ""
    assert refusal("delete ipaddress 192.0.2.1") == ""


def test_it_says_why_it_cannot_work_and_outlives_its_lease_being_deleted(
    control_plane, start_controller
):
    api = control_plane.api
    astray = start_controller(control_plane, "--lease-namespace=default", wait=False)
    wait_for(lambda: "cannot get resource" in astray.http_get("/readyz")[1])
    assert astray.http_get("/healthz")[0] == 200
    second = start_controller(control_plane, f"--bind-address=127.0.0.1:{astray.port}", wait=False)
    assert second.process.wait() == 1
    assert "can't be bound: address already in use" in second.process.output()

    api.delete(*LEASE)
    start_controller(control_plane)
    before = holder(api)
    api.delete(*LEASE)
    wait_for(lambda: holder(api) == before)
