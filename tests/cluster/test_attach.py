"""A pod gets its NIC, and the host gets it back."""

import json
import re
import sys

from tests.support import Driver, device_class, opaque, request, wait_for
from tests.support.gpu import GPU_DRIVER


def interface(name, address=None, **more):
    return {"interface": {"name": name, "addresses": [address] if address else [], **more}}


def conditions(entry):
    return {c["type"]: (c["status"], c["reason"]) for c in entry["conditions"]}


def test_a_pod_gets_its_nic_and_the_next_pod_gets_it_after(cluster, node, driver):
    node.add_nic("data0", mtu=1500)
    node.switch.add_address("192.0.2.1/24")
    before = node.dump("data0")
    mac = "02:00:00:00:00:51"
    claim = cluster.claim("data0", interface("net1", "192.0.2.5/24", mtu=1400, hardwareAddr=mac))

    pod = cluster.start_pod(claim)

    assert pod.net.links()["net1"]["mtu"] == 1400
    assert "data0" not in node.links()
    assert pod.can_ping("192.0.2.1")
    [entry] = wait_for(claim.devices)
    assert (entry["driver"], entry["pool"], entry["device"]) == ("dra.net", "node1", "data0")
    assert entry["networkData"] == {
        "interfaceName": "net1",
        "hardwareAddress": mac,
        "ips": ["192.0.2.5/24"],
    }
    assert conditions(entry)["Ready"] == ("True", "NetworkDeviceReady")
    assert conditions(entry)["NetworkReady"] == ("True", "NetworkReady")
    metrics = driver.http_get("/metrics")[1]
    for line in (
        'dra_plugin_requests_total{method="PrepareResourceClaims",status="success"} 1',
        'dra_plugin_requests_latency_seconds_count{method="PrepareResourceClaims"} 1',
        'nri_plugin_requests_total{method="RunPodSandbox",status="success"} 1',
        'nri_plugin_requests_latency_seconds_count{method="CreateContainer",status="success"} 1',
    ):
        assert f"dranet_driver_{line}" in metrics

    successor = cluster.pod(cluster.claim("data0", interface("net2", "192.0.2.6/24")))
    pod.delete()
    assert successor.wait_running().can_ping("192.0.2.1")
    successor.delete()
    assert node.dump("data0") == before
    assert not list(node.path("/run/cdi").iterdir())
    wait_for(lambda: not list(node.path("/run/nicbus/pods").glob("*/*")))
    writes = r'nicbus_api_requests_total{service="plugin".*method="(?:PATCH|PUT)"} ([1-9]\d*)'
    assert re.findall(writes, driver.http_get("/metrics")[1]) == ["2"], "one for each pod"
    assert not [event for event in pod.events() if event["type"] == "Warning"]

    kubelet = node.path("/var/lib/kubelet")
    sockets = [kubelet / "plugins/dra.net/dra.sock", kubelet / "plugins_registry/dra.net-reg.sock"]
    assert all(path.is_socket() for path in sockets)
    driver.stop("plugin")
    assert driver["plugin"].wait() == 0
    assert not any(path.exists() for path in sockets)


def test_one_request_delivers_two_nics_whatever_their_names(cluster, node, driver):
    addresses = {"Lab_A": "192.0.2.11/24", "lab.b": "198.51.100.11/24"}
    for name, address in addresses.items():
        node.add_nic(name, address)
    before = {name: node.dump(name) for name in addresses}
    claim = cluster.claim(count=2)

    pod = cluster.start_pod(claim)

    for name, address in addresses.items():
        assert address in pod.net.addresses(name)
    data = [entry["networkData"] for entry in wait_for(claim.devices)]
    assert {one["interfaceName"]: one["ips"][0] for one in data} == addresses
    pod.delete()
    assert {name: node.dump(name) for name in addresses} == before


def test_a_nic_takes_its_host_config_along_and_brings_it_back(cluster, node, driver):
    node.add_nic("data0", "192.0.2.10/24", mtu=9000)
    node.ip(
        "route add 198.51.100.0/24 via 192.0.2.1 dev data0 table 120 metric 7",
        "rule add from 192.0.2.10 table 120 priority 500",
        "neigh add 192.0.2.9 lladdr 02:00:00:00:00:09 dev data0 nud permanent",
        "link set data0 alias storage",
    )
    node.write("/proc/sys/net/ipv4/conf/data0/arp_announce", "2")
    before, rules = node.dump("data0"), node.ip_json("rule")

    pod = cluster.start_pod(cluster.claim("data0", template=True), listed=False)

    assert "192.0.2.10/24" in pod.net.addresses("data0")
    assert [route["dst"] for route in pod.net.ip_json("route show table 120")] == [
        "198.51.100.0/24"
    ]
    pod.delete()
    assert node.dump("data0") == before
    assert node.ip_json("rule") == rules


def test_a_host_nic_called_eth0_can_be_claimed_under_another_name(cluster, node, driver):
    nic = node.add_nic("eth0")
    before = node.dump("eth0")

    clashing = cluster.pod(cluster.claim("eth0", interface("eth0")))
    assert "eth0" in clashing.wait_event("NetworkDeviceAttachFailed")["message"]
    assert not clashing.has_started()
    assert node.dump("eth0") == before
    clashing.delete()

    pod = cluster.start_pod(cluster.claim("eth0", interface("net1")))
    links = pod.net.links()
    assert links["net1"]["address"] == nic.mac != links["eth0"]["address"]
    pod.delete()
    assert node.dump("eth0") == before


def test_a_catch_all_claim_cannot_take_the_uplink_or_its_port(cluster, node, driver):
    node.add_nic("port0")
    node.ip(
        "link add wan0 up type bridge",
        "link set port0 master wan0",
        "address add 203.0.113.2/24 dev wan0",
        "route add default via 203.0.113.1 dev wan0 metric 900",
    )
    try:
        node.add_nic("data0")
        wait_for(lambda: set(cluster.published()) == {"data0"})

        pod = cluster.start_pod(cluster.claim(allocationMode="All"))

        assert set(pod.net.links()) == {"lo", "eth0", "data0"}
        assert {"uplink", "wan0", "port0"} <= set(node.links())
    finally:
        node.ip("link del wan0")


def test_another_drivers_device_and_config_are_left_to_it(cluster, node, driver):
    gpu = "gpu.example.com"
    node.spawn(sys.executable, "-c", GPU_DRIVER, gpu).wait_output("registered")
    cluster.api.create(device_class(gpu, driver=gpu))
    pool = {"name": "gpus", "generation": 1, "resourceSliceCount": 1}
    # One GPU has the name of a NIC, which must stay where it is.
    devices = [{"name": "data1"}, {"name": "gpu1"}]
    spec = {"driver": gpu, "nodeName": node.name, "pool": pool, "devices": devices}
    cluster.api.create({"kind": "ResourceSlice", "metadata": {"name": "gpus"}, "spec": spec})
    node.add_nics(["data0", "data1"])
    mixed = cluster.claim_devices(
        [request(None, "gpu", gpu), request("data0")],
        [opaque({"sharing": "timeSlicing"}, driver=gpu), opaque(interface("net1"))],
    )

    pod = cluster.start_pod(mixed)
    gpu_only = cluster.start_pod(cluster.claim_devices([request(None, "gpu", gpu)]))

    assert set(pod.net.links()) == {"lo", "eth0", "net1"}
    assert set(gpu_only.net.links()) == {"lo", "eth0"}
    assert "data1" in node.links()
    assert [(d["driver"], d["device"]) for d in wait_for(mixed.devices)] == [("dra.net", "data0")]
    gpu_only.delete(wait=False)
    pod.delete()
    gpu_only.wait_gone()


def test_a_failed_attach_restores_every_nic_and_the_pod_does_not_start(cluster, node, driver):
    node.add_nic("data0", "192.0.2.10/24")
    node.add_nic("data1")
    before = [node.dump("data0"), node.dump("data1")]
    no_way = {"routes": [{"destination": "203.0.113.0/24", "gateway": "198.51.100.99"}]}
    claim = cluster.claim("data1", interface("net2", "192.0.2.11/24") | no_way)

    pod = cluster.pod(cluster.claim("data0", interface("net1", mtu=1300)), claim, listed=False)

    event = pod.wait_event("NetworkDeviceAttachFailed", "203.0.113.0/24")
    assert "data1" in event["message"]
    assert "NetworkDeviceAttachFailed" in pod.describe()
    # The kubelet tries again within a second, and each attempt moves the NICs in and back.
    wait_for(lambda: [node.dump("data0"), node.dump("data1")], until=lambda now: now == before)
    [entry] = wait_for(claim.devices)
    assert conditions(entry) == {"Ready": ("False", "NetworkDeviceAttachFailed")}
    assert not pod.has_started()
    metrics = driver.http_get("/metrics")[1]
    for series in (
        'rollbacks_total{service="netagent"}',
        'failures_total{service="plugin",reason="NetworkDeviceAttachFailed"}',
        'bus_round_trip_seconds_count{service="plugin",outcome="ok",subject="nicbus.claim.prepare"}',
    ):
        assert re.search(f"^nicbus_{series} [1-9]", metrics, re.M)
    request_id = re.search(r"AttachFailed.* (request_id=\w+)", driver["plugin"].output())[1]
    assert re.search(f"pod=.* claim=.* device=data1 {request_id}", driver["netagent"].output())
    node.daemons["containerd"].wait_output(request_id.removeprefix("request_id="))


def test_a_claim_posted_with_spaces_in_its_config_gets_its_status_too(cluster, node):
    Driver(node, '--share=attributes["dra.net/ifName"].StringValue == "data0"').start()
    node.add_nic("data0")
    devices = {
        "requests": [request("data0")],
        "config": [opaque(interface("net1", "192.0.2.5/24"))],
    }
    body = {"metadata": {"name": "spaced"}, "spec": {"devices": devices}}
    path = cluster.api.path("ResourceClaim")
    cluster.kubectl("create", "--raw", path, "-f", "-", stdin=json.dumps(body))
    spaced = cluster.find_claim("spaced")
    plain = cluster.claim("data0")

    pod = cluster.start_pod(spaced, plain)

    for claim in (plain, spaced):
        [entry] = wait_for(claim.devices)
        [result] = claim.status()["allocation"]["devices"]["results"]
        assert entry["shareID"] == result["shareID"]
        assert conditions(entry)["Ready"] == ("True", "NetworkDeviceReady")
    assert entry["networkData"] == {
        "interfaceName": "net1",
        "hardwareAddress": pod.net.links()["net1"]["address"],
        "ips": ["192.0.2.5/24"],
    }


def test_a_pool_address_that_another_host_has_is_named_and_waited_for(cluster, node, driver):
    node.add_nic("data0")
    node.switch.add_address("192.0.2.77/24")
    only = {"subnet": "192.0.2.0/24", "rangeStart": "192.0.2.77", "rangeEnd": "192.0.2.77"}
    claim = cluster.claim("data0", {"ipam": {"ranges": [only]}})
    pod = cluster.pod(claim)

    claim.wait_event("ClaimPrepareFailed", node.switch.links()["br0"]["address"])
    node.switch.ip("address del 192.0.2.77/24 dev br0")

    assert "192.0.2.77/24" in pod.wait_running().net.addresses("data0")
    pod.delete()
    assert cluster.api.find("IPAddress", "192.0.2.77") is None


def test_a_bad_config_is_refused_with_all_its_faults(cluster, node, driver):
    node.add_nic("data0")
    before = node.dump("data0")
    claim = cluster.claim("data0", interface("net1", "192.0.2.5", mtu="large"))

    pod = cluster.pod(claim)

    message = claim.wait_event("ClaimPrepareFailed")["message"]
    assert 'interface.mtu is "large"' in message
    assert 'interface.addresses[0] is "192.0.2.5"' in message
    pod.wait_event("FailedPrepareDynamicResources", "interface.mtu")
    assert node.dump("data0") == before


def test_a_nic_deleted_behind_a_frozen_driver_is_named_and_waited_for(cluster, node, driver):
    node.add_nic("data0")
    cluster.wait_published("data0")
    driver.freeze()
    node.remove_nic("data0")
    claim = cluster.claim("data0")
    pod = cluster.pod(claim)
    wait_for(lambda: pod.status().get("containerStatuses"), "the kubelet to take the pod")
    driver.thaw()

    claim.wait_event("ClaimPrepareFailed", "data0")
    assert not pod.has_started()

    node.add_nic("data0")
    assert "data0" in pod.wait_running().net.links()
    wait_for(lambda: conditions(claim.devices()[0])["Ready"][0] == "True")


def test_admin_access_never_touches_the_device(cluster, node, driver):
    labels = {"resource.kubernetes.io/admin-access": "true"}
    namespace = {"name": cluster.api.namespace, "labels": labels}
    cluster.api.apply({"kind": "Namespace", "metadata": namespace})
    node.add_nic("data0", "192.0.2.10/24")
    before = node.dump("data0")

    monitor = cluster.start_pod(cluster.claim("data0", interface("net1"), adminAccess=True))
    assert set(monitor.net.links()) == {"lo", "eth0"}
    assert node.dump("data0") == before

    owner = cluster.start_pod(cluster.claim("data0"))
    monitor.delete()
    assert "192.0.2.10/24" in owner.net.addresses("data0")


def test_a_lost_link_shows_in_the_pods_status_until_it_is_back(cluster, node):
    driver = Driver(node, "--health-recovery-time=1s").start()
    nic = node.add_nic("data0")
    # Kubelet 1.34 shows health only where the pod's name for a claim is the claim's own.
    claim = cluster.claim("data0", name="claim0")
    pod = cluster.start_pod(claim)

    def health():
        [claimed] = pod.status()["containerStatuses"][0]["allocatedResourcesStatus"]
        [entry] = claim.devices()
        return claimed["resources"][0]["health"], conditions(entry)["Ready"]

    wait_for(health, until=("Healthy", ("True", "NetworkDeviceReady")).__eq__)
    nic.set_carrier(False)
    wait_for(health, until=("Unhealthy", ("False", "NoCarrier")).__eq__)
    pod.wait_event("NetworkDeviceUnhealthy", "carrier")
    nic.set_carrier(True)
    wait_for(health, until=("Healthy", ("True", "NetworkDeviceReady")).__eq__)

    driver.kill("netagent")
    wait_for(lambda: health()[0] == "Unknown")
    driver.start("netagent")
    wait_for(lambda: health()[0] == "Healthy")
