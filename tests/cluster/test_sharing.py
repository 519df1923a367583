"""Many pods on one NIC, through the real scheduler and kubelet."""

import json
import socket
import time

import pytest

from nicbus_lab import cache
from tests.support import Driver, wait_for

SHARE = '--share=attributes["dra.net/ifName"].StringValue.startsWith("shared")'
OURS = "ipaddress.kubernetes.io/managed-by=dra.net"
GATEWAY = "192.0.2.1"


def pool(first, last, *more_subnets):
    ranges = [{"subnet": "192.0.2.0/24", "rangeStart": first, "rangeEnd": last}]
    ranges += [{"subnet": subnet} for subnet in more_subnets]
    return {"interface": {"name": "net1"}, "ipam": {"ranges": ranges}}


def static(address, **more):
    return {"interface": {"name": "net1", "addresses": [address]}, **more}


def ips(pod):
    return [cidr.partition("/")[0] for cidr in pod.net.addresses("net1")]


def locked(cluster):
    return {lock["metadata"]["name"] for lock in cluster.api.list("IPAddress", labels=OURS)}


def wait_unschedulable(pod):
    pod.wait_event("FailedScheduling", "cannot allocate all claims")


@pytest.fixture
def shared(node):
    """The NIC shared0, on a switch that has the gateway."""
    node.switch.add_address(f"{GATEWAY}/24")
    return node.add_nic("shared0")


def test_pods_on_two_nodes_reach_each_other_over_shared_nics_and_leave_no_address(
    cluster, node, node2
):
    for one in (node, node2):
        one.add_nic("shared0")
    for driver in [Driver(one, SHARE).start(wait=False) for one in (node, node2)]:
        driver.wait_ready()
        cluster.wait_published("shared0", node=driver.machine.name)
    network = pool("192.0.2.10", "192.0.2.12", "2001:db8:1::/64")
    claims = [cluster.claim("shared0", class_config=network) for _ in range(3)]

    placed = zip(claims, (node, node, node2), strict=True)
    pods = [cluster.pod(claim, node=where) for claim, where in placed]

    addresses = [ips(pod.wait_running()) for pod in pods]
    assert sorted(four for four, _ in addresses) == ["192.0.2.10", "192.0.2.11", "192.0.2.12"]
    assert all(pods[0].can_ping(ip) for ip in (*addresses[1], *addresses[2]))
    assert locked(cluster) == {ip for pair in addresses for ip in pair}
    for claim, pod in zip(claims, pods, strict=True):
        [entry] = wait_for(claim.devices)
        [result] = claim.status()["allocation"]["devices"]["results"]
        assert entry["shareID"] == result["shareID"]
        assert entry["networkData"]["ips"] == pod.net.addresses("net1")

    late = cluster.claim("shared0", class_config=network)
    waiting = cluster.pod(late, node=node2)
    late.wait_event("ClaimPrepareFailed", "192.0.2.10")
    assert not waiting.has_started()
    pods[0].delete(wait=False)
    assert ips(waiting.wait_running())[0] == addresses[0][0]
    assert pods[1].can_ping(addresses[0][0])

    for pod in (*pods, waiting):
        pod.delete(wait=False)
    wait_for(lambda: locked(cluster), "the addresses to be freed", until=lambda left: not left)
    assert all("shared0" in one.links() for one in (node, node2))


def test_the_scheduler_stops_at_each_capacity_and_egress_stops_at_the_bandwidth(
    cluster, node, shared
):
    Driver(node, SHARE, "--share-max-interfaces=2").start()
    assert cluster.wait_published("shared0")["shared0"]["capacity"]["bandwidth"]["value"] == "10G"

    def pod(address, bandwidth):
        capacity = {"requests": {"bandwidth": bandwidth}}
        return cluster.pod(cluster.claim("shared0", static(address), capacity=capacity))

    slow = pod("192.0.2.2/24", "2M").wait_running()
    too_wide = pod("192.0.2.3/24", "10G")
    wait_unschedulable(too_wide)
    wide = pod("192.0.2.4/24", "9G").wait_running()
    third = pod("192.0.2.5/24", "1M")
    wait_unschedulable(third)

    # A slow machine can only make it take longer, so this holds at any load.
    assert seconds_to_send(slow, node.switch, 250_000) > 0.8
    wide.delete(wait=False)
    third.wait_running()
    assert not too_wide.has_started()


def seconds_to_send(pod, switch, size):
    with switch.entered():
        server = socket.create_server((GATEWAY, 0))
    with pod.net.entered():
        client = socket.create_connection(server.getsockname(), timeout=60)
    with server, client, server.accept()[0] as peer:
        started = time.monotonic()
        for _ in range(size // 10_000):
            client.sendall(bytes(10_000))
            assert len(peer.recv(10_000, socket.MSG_WAITALL)) == 10_000
        return time.monotonic() - started


def test_an_address_in_use_on_the_wire_is_skipped_and_a_static_one_names_its_owner(
    cluster, node, shared
):
    for address in ("192.0.2.2/24", "192.0.2.3/24", "2001:db8:1::1/64"):
        node.switch.add_address(address)
    owner = node.switch.links()["br0"]["address"]
    Driver(node, SHARE).start()
    four = cluster.claim("shared0", static("192.0.2.2/24"))
    six = cluster.claim("shared0", static("2001:db8:1::1/64"))
    pooled = cluster.pod(cluster.claim("shared0", pool(GATEWAY, "192.0.2.4")))
    refused = [cluster.pod(claim) for claim in (four, six)]

    assert ips(pooled.wait_running()) == ["192.0.2.4"]
    assert locked(cluster) == {"192.0.2.4"}
    four.wait_event("ClaimPrepareFailed", f"192.0.2.2 is in use by {owner}")
    six.wait_event("ClaimPrepareFailed", f"2001:db8:1::1 is in use by {owner}")
    assert not any(pod.has_started() for pod in refused)
    node.switch.ip("address flush dev br0 scope global")  # So that the prepares end.


def test_a_claim_cannot_choose_what_is_the_admins(cluster, node):
    nic = node.add_nic("shared0", "192.0.2.10/24")
    Driver(node, SHARE).start()
    network = pool("192.0.2.20", "192.0.2.29") | {"reserveSubnets": False}
    attempts = {
        "interface.addresses": (static("192.0.2.5/24"), network),
        "interface.dhcp": ({"interface": {"dhcp": True}}, network),
        "the DeviceClass sets ipam": (pool("192.0.2.30", "192.0.2.39"), network),
        "only from a DeviceClass": ({"vf": {"vlan": 7}}, None),
        "192.0.2.10, which is the node's own": (static("192.0.2.10/24"), None),
        f"{nic.mac}, which is the node's own": ({"interface": {"hardwareAddr": nic.mac}}, None),
        "passthru": ({"interface": {"macvlan": {"mode": "passthru"}}}, None),
        "stays on the node": ({"interface": {"type": "Passthrough"}}, None),
    }
    claims = {
        words: cluster.claim("shared0", config, class_config=class_config)
        for words, (config, class_config) in attempts.items()
    }

    pod = cluster.pod(*claims.values())

    for words, claim in claims.items():
        claim.wait_event("ClaimPrepareFailed", words)
    assert not pod.has_started()
    assert (locked(cluster), node.addresses("shared0")) == (set(), ["192.0.2.10/24"])


def test_an_uplink_that_is_selected_is_a_parent_and_the_node_keeps_it(cluster, node):
    before = node.dump("uplink")
    Driver(node, '--share=attributes["dra.net/ifName"].StringValue == "uplink"').start()

    pod = cluster.start_pod(cluster.claim("uplink", static("198.18.1.200/24")))

    assert pod.can_ping(cluster.control_plane.address, "-I", "net1")
    assert node.addresses("uplink") == [f"{node.address}/24"]
    pod.delete()
    assert node.dump("uplink") == before


def test_a_cni_plugins_macvlan_works_beside_nicbuss_on_one_parent(cluster, node, shared):
    """Multus calls the plugin just so, for each attachment."""
    driver = Driver(node, SHARE).start()
    claim = cluster.claim("shared0", {"ipam": pool("192.0.2.20", "192.0.2.21")["ipam"]})
    old = cluster.start_pod()

    def cni(command, pod, address):
        only = {"subnet": "192.0.2.0/24", "rangeStart": address, "rangeEnd": address}
        ipam = {"type": "host-local", "ranges": [[only]], "dataDir": "/run/cni/beside"}
        network = {"cniVersion": "1.0.0", "name": "old", "type": "macvlan", "master": "shared0"}
        env = {
            "CNI_COMMAND": command,
            "CNI_CONTAINERID": pod.uid,
            "CNI_NETNS": pod.net.path,
            "CNI_IFNAME": "net1",
            "CNI_PATH": str(cache.bin_dir()),
        }
        node.run("macvlan", stdin=json.dumps(network | {"ipam": ipam}), env=env)

    cni("ADD", old, "192.0.2.30")
    both = cluster.start_pod(claim)
    cni("ADD", both, "192.0.2.31")

    [ours] = both.net.addresses("shared0")
    assert old.can_ping(ours.removesuffix("/24"))
    assert old.can_ping("192.0.2.31")
    driver.restart("netagent", "plugin")
    assert {"shared0", "net1"} <= set(both.net.links())

    # No probe on the wire reaches a child of the same parent.
    only_the_old_ones = cluster.claim("shared0", pool("192.0.2.30", "192.0.2.30"))
    clashing = cluster.pod(only_the_old_ones)
    only_the_old_ones.wait_event("ClaimPrepareFailed", old.net.links()["net1"]["address"])
    cni("DEL", both, "192.0.2.31")
    both.delete()
    assert old.can_ping(GATEWAY)
    cni("DEL", old, "192.0.2.30")
    assert ips(clashing.wait_running()) == ["192.0.2.30"]


def test_with_the_gate_off_the_node_says_so_and_the_parent_still_stays(make_cluster):
    cluster = make_cluster(feature_gates=False)
    [node] = cluster.nodes
    node.add_nic("shared0", "192.0.2.10/24")
    driver = Driver(node, SHARE).start()

    pod = cluster.start_pod(cluster.claim("shared0", static("192.0.2.2/24")))

    assert pod.net.links()["net1"]["linkinfo"]["info_kind"] == "macvlan"
    assert node.addresses("shared0") == ["192.0.2.10/24"]
    wait_unschedulable(cluster.pod(cluster.claim("shared0")))
    assert "DRAConsumableCapacity" in driver.cli("status").stdout
    [event] = wait_for(lambda: cluster.api.events("Node", node.name, "DeviceSharingUnavailable"))
    assert "DRAConsumableCapacity" in event["message"]
