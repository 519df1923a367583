"""k8s/examples/, applied unchanged and all at once. Each test checks what a file's comment says.

Those that need the guest's kernel or hardware are run by tests/guest/test_links.py or on the
VM node, and those that need another network by test_gpu_fabric.py and test_addresses.py.
"""

import ipaddress
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import NICBUS, Driver, device_class, examples, wait_for
from tests.support.gpu import GPU_DRIVER
from tests.support.provider_servers import Reply, Webhook

GPU = "gpu.example.com"
ROOT = "resource.kubernetes.io/pcieRoot"
# No virtual link has a PCIe root, so the webhook makes these up.
ROOTS = {"rail0": "pci0000:10", "rail1": "pci0000:80"}
GATEWAY, GATEWAY6 = "192.0.2.1", "2001:db8:1::1"


def add_gpu(cluster, node):
    node.spawn(sys.executable, "-c", GPU_DRIVER, GPU).wait_output("registered")
    cluster.api.create(device_class(GPU, driver=GPU))
    pool = {"name": "gpus", "generation": 1, "resourceSliceCount": 1}
    devices = [{"name": "gpu0", "attributes": {ROOT: {"string": ROOTS["rail1"]}}}]
    spec = {"driver": GPU, "nodeName": node.name, "pool": pool, "devices": devices}
    cluster.api.create({"kind": "ResourceSlice", "metadata": {"name": "gpus"}, "spec": spec})


def add_network(node):
    node.switch.add_address(f"{GATEWAY}/24")
    node.switch.add_address(f"{GATEWAY6}/64")
    node.switch.dnsmasq("--dhcp-range=192.0.2.100,192.0.2.199")
    node.add_nic("data0", "192.0.2.10/24")
    node.ip(f"route add 203.0.113.0/24 via {GATEWAY}")
    node.add_nic("jumbo0", mtu=9000)
    node.add_nics(["shared0", *ROOTS, *(f"data{n}" for n in range(1, 10))])


def attributes(call):
    root = ROOTS.get(call.body["name"])
    return Reply(200, {ROOT: {"string": root}} if root else {})


@pytest.fixture(scope="module")
def webhook(applied):
    return applied[1]


@pytest.fixture(scope="module")
def applied(reused_clusters):
    lent = reused_clusters[1].lend(lambda _: None)
    cluster = next(lent)
    node = cluster.nodes[0]
    with Webhook(machine=node) as webhook:
        try:
            webhook.faults[Webhook.ATTRIBUTES] = attributes
            webhook.documents[Webhook.CONFIG] = {}
            webhook.ranges["example.com/blue"] = "198.51.100.128/29"
            add_network(node)
            add_gpu(cluster, node)
            share = '--share=attributes["dra.net/ifName"].StringValue == "shared0"'
            hook = ("--cloud-provider-hint=webhook", f"--webhook-url={webhook.url}")
            Driver(node, share, *hook).start()
            cluster.wait_published(*node.nics)
            # It alone wants a certain NIC, which another could take.
            cluster.api.apply(examples.text_of("whole-nic"))
            wait_for(lambda: cluster.find_claim("whole-nic").status()["allocation"])
            for name in sorted(
                examples.marked_in(f"cluster/{Path(__file__).name}") - {"whole-nic"}
            ):
                cluster.api.apply(examples.text_of(name))
            yield cluster, webhook
        finally:
            next(lent, None)


@pytest.fixture
def cluster(applied, show_logs):
    show_logs(applied[0])
    return applied[0]


@pytest.fixture
def running_pods(cluster, request):
    """Waits for the pods of the example that the test is marked with."""
    [example] = request.node.get_closest_marker("example").args

    def list_names():
        every = (pod["metadata"]["name"] for pod in cluster.api.list("Pod"))
        return [name for name in every if name.startswith(example)]

    def wait(count=1):
        names = wait_for(list_names, f"the pods of {example}", until=lambda got: len(got) == count)
        return [cluster.find_pod(name).wait_running(timeout_s=180) for name in names]

    return wait


def results(cluster, claim):
    found = cluster.find_claim(claim).status()["allocation"]["devices"]["results"]
    return {result["request"]: result for result in found}


def path_to(pod, target):
    [route] = pod.net.ip_json(f"route get {target}")
    return route["dev"], route.get("gateway")


def ip_of(cidr):
    return ipaddress.ip_interface(cidr).ip


def within(cidr, first, last):
    return ip_of(first) <= ip_of(cidr) <= ip_of(last)


def test_every_example_is_run_by_a_test():
    assert sorted(examples.marked_in("*/**/test_*.py")) == examples.NAMES


def test_every_example_is_valid():
    validate = [*NICBUS, "validate", "--strict", examples.FOLDER]
    done = subprocess.run(validate, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_api_server_accepts_those_that_run_in_the_guest(cluster):
    names = examples.marked_in("guest/test_*.py")
    text = "---\n".join(map(examples.text_of, sorted(names)))
    made = cluster.kubectl("apply", "--dry-run=server", "-f", "-", stdin=text)
    assert {f"pod/{name}" for name in names} <= set(made.split())


@pytest.mark.example("whole-nic")
def test_a_whole_nic_brings_its_name_addresses_and_routes_and_goes_back(running_pods):
    [pod] = running_pods()
    node = pod.node
    assert "192.0.2.10/24" in pod.exec("ip", "address", "show", "data0")
    assert path_to(pod, "203.0.113.1") == ("data0", GATEWAY)
    assert "data0" not in node.links()
    pod.delete()
    assert node.addresses("data0") == ["192.0.2.10/24"]


@pytest.mark.example("template")
def test_a_template_gives_each_replica_a_nic(running_pods):
    pods = running_pods(count=2)
    macs = {pod.net.links()["net1"]["address"] for pod in pods}
    assert len(macs & {nic.mac for nic in pods[0].node.nics.values()}) == 2


@pytest.mark.example("two-nics")
def test_two_nics_each_get_their_own_config(running_pods):
    [pod] = running_pods()
    assert pod.net.addresses("front") == ["192.0.2.11/24"]
    assert pod.net.addresses("back") == ["10.80.0.11/24"]


@pytest.mark.example("selectors")
def test_selectors_prefer_the_jumbo_nic(cluster, running_pods):
    [pod] = running_pods()
    assert results(cluster, "selectors")["nic/jumbo"]["device"] == "jumbo0"
    assert pod.net.links()["net1"]["mtu"] == 9000


@pytest.mark.example("gpu-alignment")
def test_a_gpu_gets_the_nic_on_its_pcie_root(running_pods):
    [pod] = running_pods()
    assert pod.net.links()["net1"]["address"] == pod.node.nics["rail1"].mac


@pytest.mark.example("static-routes")
def test_static_addresses_routes_and_a_neighbour_leave_the_default_route_alone(running_pods):
    [pod] = running_pods()
    assert pod.can_ping(GATEWAY)
    assert pod.can_ping(GATEWAY6)
    assert path_to(pod, "198.51.100.1") == ("net1", GATEWAY)
    assert path_to(pod, "2001:db8:2::1") == ("net1", GATEWAY6)
    assert path_to(pod, "203.0.113.1")[0] == "eth0"
    [neighbour] = pod.net.ip_json("neighbour show nud permanent")
    assert (neighbour["dst"], neighbour["lladdr"]) == ("192.0.2.2", "02:00:5e:00:53:02")


@pytest.mark.example("policy-routing")
def test_policy_routing_goes_by_the_source(running_pods):
    [pod] = running_pods()
    shown = pod.exec("ip", "route", "get", "203.0.113.1", "from", "192.0.2.13")
    assert f"via {GATEWAY} dev net1" in shown
    assert path_to(pod, "203.0.113.1")[0] == "eth0"


@pytest.mark.example("tuning")
def test_tuning_takes_effect(running_pods):
    [pod] = running_pods()
    shown = pod.net.dump("net1")
    link, offloads, sysctls = shown["link"], shown["ethtool"], shown["sysctls"]
    assert (link["mtu"], link["address"]) == (9000, "02:00:5e:00:53:15")
    assert (link["gso_max_size"], link["gro_max_size"]) == (131072, 131072)
    assert offloads["tcp-segmentation-offload"] == "off"
    assert offloads["generic-receive-offload"] == "on"
    assert [sysctls[f"ipv4/conf/net1/arp_{key}"] for key in ("ignore", "announce")] == ["1", "2"]


@pytest.mark.example("dhcp")
def test_dhcp_gives_a_lease_that_ends_with_the_claim(cluster, running_pods):
    [pod] = running_pods()
    data = wait_for(lambda: cluster.find_claim("dhcp").devices()[0]["networkData"])
    assert pod.net.addresses("net1") == data["ips"]
    assert cluster.switch.leases() == {str(ip_of(data["ips"][0])): data["hardwareAddress"]}
    assert path_to(pod, "203.0.113.1")[0] == "eth0"
    pod.delete(wait=False)
    wait_for(lambda: not cluster.switch.leases(), "the lease to be released")


@pytest.mark.example("macvlan")
def test_macvlan_children_share_a_nic_that_stays_on_the_node(running_pods):
    pods = running_pods(count=2)
    links = [pod.net.links()["net1"] for pod in pods]
    addresses = [pod.net.addresses("net1")[0] for pod in pods]
    assert [link["linkinfo"]["info_kind"] for link in links] == ["macvlan", "macvlan"]
    assert len({link["address"] for link in (*links, pods[0].node.links()["shared0"])}) == 3
    assert len({one for one in addresses if within(one, "192.0.2.32", "192.0.2.47")}) == 2
    assert pods[0].can_ping(str(ip_of(addresses[1])))


@pytest.mark.example("bandwidth")
def test_bandwidth_is_reserved_and_limited(cluster, running_pods):
    [pod] = running_pods()
    assert results(cluster, "bandwidth")["nic"]["consumedCapacity"]["bandwidth"] == "100M"
    assert "rate 100Mbit" in pod.net.run("tc", "qdisc", "show", "dev", "net1")


@pytest.mark.example("ipam-class")
def test_a_class_gives_each_pod_addresses_of_both_families_and_a_route(cluster, running_pods):
    pods = running_pods(count=2)
    addresses = [pod.net.addresses("storage") for pod in pods]
    for pod, (four, six) in zip(pods, addresses, strict=True):
        assert within(four, "10.78.0.64", "10.78.0.95")
        assert within(six, "2001:db8:78::1:0", "2001:db8:78:0:ffff:ffff:ffff:ffff")
        assert path_to(pod, "198.51.100.1") == ("storage", "10.78.0.1")
    locks = cluster.api.list("IPAddress", labels="ipaddress.kubernetes.io/managed-by=dra.net")
    given = {str(ip_of(one)) for pair in addresses for one in pair}
    assert len(given & {lock["metadata"]["name"] for lock in locks}) == 4


@pytest.mark.example("webhook-profile")
def test_a_webhook_turns_the_profile_into_an_address_and_gets_it_back(running_pods, webhook):
    [pod] = running_pods()
    assert pod.net.addresses("net1") == list(webhook.leases.values()) == ["198.51.100.129/29"]
    pod.delete(wait=False)
    wait_for(lambda: not webhook.leases, "the profile to be released")
