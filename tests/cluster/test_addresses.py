"""One address for one pod, asked-for and sticky addresses, and the pod's default route."""

import json

import pytest

from nicbus_lab.kube_config import API_ADDRESS
from tests.support import Driver, examples, opaque, request, wait_for

SHARE = '--share=attributes["dra.net/ifName"].StringValue.startsWith("shared")'
GATEWAY = "192.0.2.1"
REFUSED = "ClaimPrepareFailed"
STATUS = "k8s.v1.cni.cncf.io/network-status"


def fixed(address):
    return {"interface": {"name": "net1", "addresses": [f"{address}/24"]}}


def pool(first, last, **more):
    ranges = [{"subnet": "192.0.2.0/24", "rangeStart": first, "rangeEnd": last}]
    return {"interface": {"name": "net1"}, "ipam": {"ranges": ranges, **more}}


def locked(cluster):
    locks = cluster.api.list("IPAddress", labels="ipaddress.kubernetes.io/managed-by=dra.net")
    return {f"{lock['metadata']['name']}/24" for lock in locks}


def path_to(pod, target):
    [route] = pod.net.ip_json(f"route get {target}")
    return route["dev"]


def start(node, *flags):
    node.switch.add_address(f"{GATEWAY}/24")
    node.add_nic("shared0")
    return Driver(node, SHARE, "--reconcile-interval=1s", *flags).start()


@pytest.fixture
def driver(node):
    return start(node)


def test_a_second_pod_with_one_fixed_address_waits_for_the_first(cluster, node, driver, node2):
    node.add_nic("shared1", bridge=None)
    start(node2)
    first = cluster.start_pod(cluster.claim("shared0", fixed("192.0.2.5")), node=node)
    claim = cluster.claim("shared0", fixed("192.0.2.5"))
    second = cluster.pod(claim, node=node)

    claim.wait_event(REFUSED, f"of pod {first.namespace}/{first.name}")
    assert not second.has_started()
    apart = cluster.start_pod(cluster.claim("shared1", fixed("192.0.2.5")), node=node)
    far_claim = cluster.claim("shared0", fixed("192.0.2.5"))
    far = cluster.pod(far_claim, node=node2)
    far_claim.wait_event(REFUSED, f"in use by {first.net.links()['net1']['address']}")
    assert not far.has_started()
    assert not apart.events("DuplicateAddress")

    far.delete()
    first.delete()
    assert second.wait_running().net.addresses("net1") == ["192.0.2.5/24"]


def test_only_a_class_can_allow_a_duplicate(cluster, driver):
    off = {"ipam": {"conflictDetection": False}}
    cluster.start_pod(cluster.claim("shared0", fixed("192.0.2.5")))
    by_itself = cluster.claim("shared0", fixed("192.0.2.5") | off)
    cluster.pod(by_itself)

    by_itself.wait_event(REFUSED, "only a DeviceClass may turn off the probe")
    allowed = cluster.start_pod(cluster.claim("shared0", fixed("192.0.2.5"), class_config=off))
    assert allowed.net.addresses("net1") == ["192.0.2.5/24"]


def test_a_pod_that_cannot_start_keeps_no_fixed_address_from_another(cluster, node, driver):
    node.add_nic("data0")
    wrong = cluster.claim("data0", {"interface": {"mtu": 99999}})
    cluster.pod(cluster.claim("shared0", fixed("192.0.2.5")), wrong)
    wrong.wait_event(REFUSED, "interface.mtu")

    pod = cluster.start_pod(cluster.claim("shared0", fixed("192.0.2.5")))

    assert pod.net.addresses("net1") == ["192.0.2.5/24"]


def test_a_pools_address_is_not_given_to_a_pod_that_names_it(cluster, node, driver):
    node.add_nic("data0")
    unreserved = pool("192.0.2.10", "192.0.2.10") | {"reserveSubnets": False}
    pooled = cluster.claim("shared0", class_config=unreserved)
    first = cluster.start_pod(pooled)
    claim = cluster.claim("data0", fixed("192.0.2.10"))
    second = cluster.pod(claim)

    claim.wait_event(REFUSED, f"IPAM has given to claim {pooled.namespace}/{pooled.name}")
    assert first.can_ping(GATEWAY)
    first.delete()
    assert second.wait_running().can_ping(GATEWAY)


def test_a_claim_gets_the_address_that_it_asks_of_a_pool_once_that_is_free(cluster, driver):
    open_pool = pool("192.0.2.10", "192.0.2.99", allowRequests=True)
    one, other, outside = (
        cluster.claim("shared0", fixed(address), class_config=open_pool)
        for address in ("192.0.2.20", "192.0.2.20", "192.0.2.200")
    )
    first = cluster.start_pod(one)
    second, _ = cluster.pod(other), cluster.pod(outside)

    assert set(first.net.addresses("net1")) == locked(cluster) == {"192.0.2.20/24"}
    other.wait_event(REFUSED, f"held by claim {one.namespace}/{one.name}")
    outside.wait_event(REFUSED, "192.0.2.10-192.0.2.99")
    first.delete()
    assert second.wait_running().net.addresses("net1") == ["192.0.2.20/24"]


@pytest.mark.example("sticky")
def test_a_replica_keeps_its_address_on_another_node_until_it_is_gone(
    cluster, node, driver, node2, controller
):
    def running(name, but=""):
        pod = wait_for(lambda: cluster.find_pod(name), until=lambda found: found.uid != but)
        return pod.wait_running()

    def cordon(closed):
        for one in (node, node2):
            cluster.api.patch("Node", one.name, {"spec": {"unschedulable": one in closed}})

    start(node2)
    try:
        cordon([node2])
        cluster.api.apply(examples.text_of("sticky"))
        first, last = running("sticky-0"), running("sticky-1")
        [kept], [freed] = first.net.addresses("net1"), last.net.addresses("net1")
        mac = first.net.links()["net1"]["address"]

        cordon([node])
        first.delete()
        moved = running("sticky-0", first.uid)
        assert (moved.node, moved.net.addresses("net1")) == (node2, [kept])
        assert moved.net.links()["net1"]["address"] == mac
        assert moved.can_ping(freed.removesuffix("/24"))

        cluster.api.patch("StatefulSet", "sticky", {"spec": {"replicas": 1}})
        wait_for(lambda: locked(cluster) == {kept}, "the second replica's address to be freed")

        cordon([node, node2])
        moved.delete()
        assert locked(cluster) == {kept}
        cluster.api.delete("StatefulSet", "sticky")
        wait_for(lambda: not locked(cluster), "the address of a replica with no pod to be freed")
    finally:
        cordon([])


@pytest.mark.example("default-route")
def test_the_default_route_leaves_the_node_probes_and_services_on_eth0(cluster, node):
    start(node, "--cluster-subnets=10.244.0.0/16")
    node.switch.add_address("203.0.113.1/32")
    node.switch.add_address("10.78.0.1/24")
    cluster.api.apply(examples.text_of("default-route"))
    probe = {"httpGet": {"path": "/hostname", "port": 80}, "periodSeconds": 1}
    probed = cluster.pod(
        cluster.claim("shared0", fixed("192.0.2.5") | {"defaultRoute": [GATEWAY]}),
        command="httpd -f -h /etc",
        container={"readinessProbe": probe},
    )
    pod = cluster.find_pod("default-route").wait_running()

    assert pod.net.addresses("net1") == ["10.78.0.50/24"]
    assert path_to(pod, "203.0.113.1") == "net1"
    assert pod.can_ping("203.0.113.1")
    for target in (node.address, API_ADDRESS, "10.244.7.7"):
        assert path_to(pod, target) == "eth0"
    assert pod.can_ping(node.address)
    assert path_to(pod, f"203.0.113.1 from {pod.status()['podIP']}") == "eth0"
    wait_for(lambda: probed.status()["containerStatuses"][0]["ready"], "the probe to pass")


@pytest.mark.example("bridge")
def test_pods_meet_on_a_bridge_that_had_no_ports_and_are_listed_beside_multuss(cluster, node):
    node.ip("link add shared-br up type bridge", "address add 10.77.0.1/24 dev shared-br")
    Driver(node, SHARE, "--network-status").start()
    cluster.api.apply(examples.text_of("bridge"))
    of_multus = {"name": "old", "interface": "eth0", "default": True}
    claim = cluster.claim("shared-br", class_config=examples.parameters_of("bridge"))
    other = cluster.start_pod(claim, annotations={STATUS: json.dumps([of_multus])})
    pod = cluster.find_pod("bridge").wait_running()

    link, [address] = other.net.links()["net1"], other.net.addresses("net1")
    ip = address.removesuffix("/24")
    assert pod.can_ping("10.77.0.1")
    assert pod.can_ping(ip)
    assert {"PROMISC", "ALLMULTI"} <= set(link["flags"])
    assert link["txqlen"] == 2000
    assert pod.exec("cat", "/proc/sys/net/ipv4/conf/net1/arp_filter").strip() == "1"
    ours = {"name": f"{other.namespace}/nic", "interface": "net1", "ips": [ip], "dns": {}}
    ours |= {"mac": link["address"], "dra.net/claim": claim.name}
    wait_for(
        lambda: json.loads(other.get()["metadata"]["annotations"][STATUS]),
        until=lambda listed: listed == [of_multus, ours],
    )
    assert set(cluster.published()) == {"shared-br"}


def test_of_two_interfaces_on_one_subnet_the_first_request_carries_the_traffic(cluster, driver):
    names = ("z", "y", "x", "w")
    configs = [
        opaque({"interface": {"name": name, "addresses": [f"192.0.2.{n}/24"]}}, name)
        for n, name in enumerate(names, start=5)
    ]
    claim = cluster.claim_devices([request("shared0", name) for name in names], configs)

    assert path_to(cluster.start_pod(claim), GATEWAY) == "z"
