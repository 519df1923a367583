"""Named networks under real pods: one subnet twice, a lost lock, and a class that is edited."""

import json

import pytest

from nicbus_lab.workloads import opaque, request
from tests.support import Driver, examples, packets, wait_for
from tests.support.firewall import arp
from tests.support.ipam import stored_locks

SHARE = '--share=attributes["dra.net/ifName"].StringValue in ["red0", "blue0"]'
FILE = "/var/run/kubernetes.io/dra-device-attributes/resourceclaims/{}/nic/dra.net-metadata.json"
REFUSED = "ClaimPrepareFailed"


@pytest.mark.example("networks")
def test_two_networks_share_a_subnet_and_an_edit_starts_the_pod_that_waits(cluster, node):
    def edit_red(**changes):
        config = {"interface": {"name": "net1"}, "network": "red"} | changes
        cluster.api.patch("DeviceClass", "red", {"spec": {"config": [opaque(config)]}})

    def older_pod_can_pose_as(address):
        inside = node.path(cluster.find_pod("networks-red").net.path)
        frames = {"forged": arp(address).hex(), "own": arp("10.79.0.10").hex()}
        outside = f"/proc/{node.switch.pid}/ns/net"
        return "forged" in packets.frames_that_leave(inside, "net1", outside, red_port, frames)

    red_port = node.add_nic("red0").port
    node.add_nic("blue0", bridge=None)
    Driver(node, SHARE).start()
    cluster.api.apply(examples.text_of("networks"))
    for name in ("red", "blue"):
        pod = cluster.find_pod(f"networks-{name}").wait_running()
        assert pod.net.addresses("net1") == ["10.79.0.10/24"]
        [status] = wait_for(cluster.find_claim(pod.name).devices)
        uid = pod.get()["metadata"]["uid"]
        assert status["data"] == {"network": name, "ownAddressSpace": True, "podUID": uid}
        metadata, _ = json.JSONDecoder().raw_decode(pod.exec("cat", FILE.format(pod.name)))
        [device] = metadata["requests"][0]["devices"]
        assert device["attributes"]["dra.net/network"] == {"string": name}

    claim = cluster.claim_devices([request(None, class_name="red")])
    waiting = cluster.pod(claim)
    claim.wait_event(REFUSED, "in network red, the IPAM pool 10.79.0.10-10.79.0.10")
    owners = {lock.name: lock.owner for lock in stored_locks(cluster)}
    for name in owners:
        cluster.api.delete("IPAddress", name)
    wait_for(lambda: {lock.name: lock.owner for lock in stored_locks(cluster)} == owners)

    edit_red(namespaces=["another"])
    claim.wait_event(REFUSED, "DeviceClass red is not for that namespace")
    assert not waiting.has_started()
    wider = {"subnet": "10.79.0.0/24", "rangeStart": "10.79.0.10", "rangeEnd": "10.79.0.11"}
    assert older_pod_can_pose_as("10.79.0.11")
    edit_red(network="crimson", ipam={"ranges": [wider]})
    assert waiting.wait_running().net.addresses("net1") == ["10.79.0.11/24"]
    assert waiting.can_ping("10.79.0.10")
    wait_for(lambda: claim.devices()[0]["data"]["network"] == "crimson")
    wait_for(lambda: not older_pod_can_pose_as("10.79.0.11"), "the guard of the wider pool")
