"""Services on claimed networks: with invented pods on a real API server, then with real ones."""

import json
import re

import pytest

from nicbus.kube.labels import parse_selector
from nicbus_lab import dns, workloads
from nicbus_lab.api import ApiError
from nicbus_lab.services import (
    create_invented,
    device_status,
    endpoints_of,
    invented_pod,
    readiness_of,
    service,
    slices_of,
)
from tests.support import NICBUS, Driver, device_class, examples, selectors, wait_for
from tests.support.account import Account

WEB, FULL_NAME = {"app": "web"}, "web.default.svc.cluster.local."
METADATA = "/var/run/kubernetes.io/dra-device-attributes/resourceclaimtemplates/nic/nic"
SHARE = '--share=attributes["dra.net/ifName"].StringValue == "shared0"'
RAILS = {"rail0": "198.51.100.0/24", "rail1": "203.0.113.0/24"}


def wait_readiness(api, name, wanted):
    wait_for(lambda: readiness_of(api, name), f"{name} to be {wanted}", until=wanted.__eq__)


def wait_event(api, name, reason, text):
    wait_for(
        lambda: [event["message"] for event in api.events("Service", name, reason)],
        until=lambda messages: any(text in message for message in messages),
    )


def explain(cluster, name, *flags):
    command = ("explain", f"service/{name}", "-n", cluster.api.namespace, *flags)
    return cluster.control_plane.run(*NICBUS, *command)


def writes_by(controller):
    return sum(n for name, n in controller.metrics().items() if "endpointslice_writes" in name)


@pytest.fixture
def invent(control_plane):
    """Makes a pod of the network `storage` on the Node n1."""
    api = control_plane.api
    api.create(device_class("storage"))
    metadata = {"name": "n1", "labels": {"topology.kubernetes.io/zone": "east"}}
    api.create({"kind": "Node", "metadata": metadata, "spec": {"podCIDRs": ["198.19.0.0/16"]}})

    def invent(name, *addresses, labels=WEB, **spec):
        devices = [device_status("n1", addresses)]
        create_invented(api, *invented_pod(name, "storage", devices, labels=labels, **spec))

    yield invent
    api.delete("EndpointSlice")  # No garbage collector runs here.


def report(api, name, *addresses, **options):
    devices = [device_status("n1", addresses, **options)]
    api.patch("ResourceClaim", name, {"status": {"devices": devices}}, part="status")


def test_the_api_server_reads_selectors_as_nicbus_does(control_plane):
    api = control_plane.api
    for name, labels in selectors.LABELS.items():
        api.create({"kind": "ConfigMap", "metadata": {"name": name, "labels": labels}})
    for text in selectors.SELECTED:
        theirs = [item["metadata"]["name"] for item in api.list("ConfigMap", labels=text)]
        matches = parse_selector(text).matches
        assert theirs == [name for name, labels in selectors.LABELS.items() if matches(labels)]
    for text in selectors.BAD:
        with pytest.raises(ApiError, match="gave 400"):
            api.list("ConfigMap", labels=text)


def test_slices_follow_pods_claims_and_the_service_with_one_write_for_each_change(
    control_plane, invent, start_controller
):
    api, ours = control_plane.api, control_plane.api.namespace
    control_plane.use_namespace(f"{ours}-neighbour")
    invent("stranger", "192.0.2.9/24")
    api.namespace = ours
    invent("web-0", "192.0.2.1/24", "2001:db8::1/64", hostname="web-0", subdomain="web")
    invent("web-1", "192.0.2.2/24")
    invent("db", "192.0.2.3/24", labels={"app": "db"})
    api.create(service("web", "storage", "app=web", ports=[{"port": 80}]))
    assert "see whether nicbus's controller runs" in explain(control_plane, "web")

    controller = start_controller(control_plane)
    wanted = dict.fromkeys(["192.0.2.1", "2001:db8::1", "192.0.2.2"], True)
    wait_readiness(api, "web", wanted)
    first = endpoints_of(api, "web")["2001:db8::1"]
    assert (first["hostname"], first["nodeName"], first["zone"]) == ("web-0", "n1", "east")
    assert [stored["ports"] for stored in slices_of(api, "web")] == [
        [{"name": "", "port": 80, "protocol": "TCP"}]
    ] * 2

    report(api, "web-1", "192.0.2.2/24", fault="NoCarrier")
    wait_readiness(api, "web", wanted | {"192.0.2.2": False})
    text = explain(control_plane, "web")
    assert text.startswith(f"service {ours}/web has 3 endpoints on network storage, 2 ready.\nPOD")
    assert re.search(r"web-1 +192.0.2.2 +not ready +net1: NoCarrier\n", text)
    assert re.search(r"db +- +not selected +it has app=db\n", text)

    report(api, "web-1", "192.0.2.4/24")  # A new lease.
    wanted["192.0.2.4"] = wanted.pop("192.0.2.2")
    wait_readiness(api, "web", wanted)
    api.patch("Pod", "db", {"metadata": {"labels": WEB}})
    wait_readiness(api, "web", wanted | {"192.0.2.3": True})
    api.delete("Pod", "db", force=True)
    wait_readiness(api, "web", wanted)
    assert wait_for(lambda: writes_by(controller), until=lambda writes: writes >= 6) == 2 + 4

    controller.stop()
    successor = start_controller(control_plane)
    [ipv4] = (stored for stored in slices_of(api, "web") if stored["addressType"] == "IPv4")
    api.delete("EndpointSlice", ipv4["metadata"]["name"])
    wait_readiness(api, "web", wanted)
    assert wait_for(lambda: writes_by(successor)) == 1

    api.patch("Node", "n1", {"metadata": {"labels": {"topology.kubernetes.io/zone": "west"}}})
    wait_for(lambda: {e["zone"] for e in endpoints_of(api, "web").values()} == {"west"})
    api.patch("Service", "web", {"metadata": {"labels": {"dra.net/network": None}}})
    wait_for(lambda: not slices_of(api, "web"))


def test_a_bad_service_and_a_borrowed_address_get_events_that_say_what_is_wrong(
    control_plane, invent, start_controller
):
    api, ours = control_plane.api, control_plane.api.namespace
    invent("web-0", "192.0.2.1/24")
    invent("borrower", "198.19.7.7/32", "169.254.0.1/16", "10.9.9.9/32")
    bad = {
        "selects": (service("selects", "storage", "", selector=WEB), 'selector: "app=web"'),
        "virtual": (service("virtual", "storage", "a", clusterIP="", ports=[{"port": 1}]), "None"),
        "garbled": (service("garbled", "storage", "app: web"), "kubectl -l"),
    }
    for manifest, _ in bad.values():
        api.create(manifest)
    api.create(service("mistyped", "storge", "app=web"))
    api.create(service("web", "storage", "app=web"))
    start_controller(control_plane)

    for name, (_, remedy) in bad.items():
        wait_event(api, name, "InvalidService", remedy)
        assert slices_of(api, name) == []
    assert "kubectl -l" in explain(control_plane, "garbled")
    wait_event(api, "mistyped", "UnknownNetwork", "did you mean dra.net/network: storage?")
    wait_event(api, "web", "AddressWithheld", "169.254.0.1 is left out")
    wait_readiness(api, "web", {"192.0.2.1": True, "10.9.9.9": True})

    # As with a network plugin that ignores the Nodes' podCIDRs.
    control_plane.use_namespace(f"{ours}-neighbour")
    control_plane.pod(name="owner", nodeName="n1")
    api.patch("Pod", "owner", {"status": {"phase": "Running", "podIP": "10.9.9.9"}}, part="status")
    api.namespace = ours
    wait_readiness(api, "web", {"192.0.2.1": True})
    rows = json.loads(explain(control_plane, "web", "-o", "json"))["pods"]
    why = {row["address"]: row["why"] for row in rows}
    assert why["198.19.7.7"] == "198.19.0.0/16 is kept for the pods' eth0"
    assert why["10.9.9.9"] == "a pod of another namespace has it on eth0"

    api.patch("Service", "garbled", {"metadata": {"annotations": {"dra.net/selector": "app"}}})
    wait_readiness(api, "garbled", {"192.0.2.1": True})


def test_check_names_each_service_that_is_wrong_and_an_event_tells_of_leftover_slices(
    control_plane, invent, start_controller
):
    api = control_plane.api

    def findings():
        done = control_plane.control_plane.attempt(*NICBUS, "check", "-o", "json")
        messages = [row["message"] for row in json.loads(done.stdout)["findings"]]
        prefix = f"service {api.namespace}/"
        return [text.removeprefix(prefix) for text in messages if text.startswith(prefix)]

    unlabelled = service("unlabelled", "storage", "app=web")
    del unlabelled["metadata"]["labels"]
    api.create(unlabelled)
    api.create(service("mistyped", "storge", "app=web"))
    api.create(service("sound", "storage", "app=web"))
    uid = api.create(service("edited", "storage", "app=web"))["metadata"]["uid"]
    # What Kubernetes' controller wrote while that Service had spec.selector.
    labels = {
        "kubernetes.io/service-name": "edited",
        "service.kubernetes.io/headless": "",
        "endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io",
    }
    owner = {"apiVersion": "v1", "kind": "Service", "name": "edited", "uid": uid}
    metadata = {"name": "old", "labels": labels, "ownerReferences": [owner]}
    content = {"addressType": "IPv4", "endpoints": [{"addresses": ["198.19.0.5"]}]}
    api.create({"kind": "EndpointSlice", "metadata": metadata, **content})
    assert any(text.startswith("sound: it has no EndpointSlice") for text in findings())

    start_controller(control_plane)
    wait_event(api, "edited", "LeftoverEndpoints", "delete the Service and make it anew")
    wait_for(lambda: len(api.list("EndpointSlice")) == 1 + 3 * 2)
    edited, mistyped, unlabelled = findings()
    assert re.fullmatch("edited: .* Kubernetes keeps EndpointSlice old: .*", edited)
    assert re.fullmatch("mistyped: .* did you mean dra.net/network: storage.", mistyped)
    assert unlabelled.startswith("unlabelled: it names no network")
    assert api.events("Service", "sound", "LeftoverEndpoints") == []


def test_a_slice_that_is_refused_gets_an_event_and_the_others_go_on_following(
    control_plane, invent, start_controller
):
    api = control_plane.api
    hard = {"count/endpointslices.discovery.k8s.io": "1"}
    api.create({"kind": "ResourceQuota", "metadata": {"name": "one"}, "spec": {"hard": hard}})
    status = {"hard": hard, "used": dict.fromkeys(hard, "0")}
    api.patch("ResourceQuota", "one", {"status": status}, part="status")
    invent("web-0", "192.0.2.1/24", "2001:db8::1/64")
    api.create(service("web", "storage", "app=web"))
    start_controller(control_plane)

    wait_event(api, "web", "EndpointSliceRefused", "k8s.io is forbidden: exceeded quota: one")
    report(api, "web-0", "192.0.2.1/24", "2001:db8::1/64", fault="NoCarrier")
    wait_readiness(api, "web", {"192.0.2.1": False})


def test_a_namespace_has_only_so_many_services_and_endpoints(
    control_plane, invent, start_controller
):
    api = control_plane.api
    ten_each = [[f"192.0.2.{10 * tens + n}/24" for n in range(10)] for tens in range(1, 11)]
    devices = [device_status("n1", ips, device=f"net{n}") for n, ips in enumerate(ten_each)]
    create_invented(api, *invented_pod("wide", "storage", devices, labels=WEB))
    one_family = {"ipFamilyPolicy": "SingleStack", "ipFamilies": ["IPv4"]}
    for number in range(201):
        selector = "app" if number == 199 else "app=web"
        api.create(service(f"web{number:03}", "storage", selector, **one_family))
    controller = start_controller(control_plane)

    wait_event(api, "web200", "InvalidService", "200 older Services")
    ready = 'nicbus_controller_endpoints{ready="true"}'
    wait_for(lambda: controller.metrics()[ready], until=lambda count: count == 20_000)
    assert slices_of(api, "web200") == []
    invent("late", "192.0.2.1/24", labels={"app": "late"})
    wait_event(api, "web199", "TooManyEndpoints", "20000 endpoints in all")

    for number in range(6):
        api.delete("Service", f"web{number:03}")
    wait_for(lambda: len(endpoints_of(api, "web200")) == 100)
    wait_for(lambda: "192.0.2.1" in endpoints_of(api, "web199"))


def start_ranks(cluster):
    """An indexed Job with a rank on each node, which pings the other by name on each rail."""
    api = cluster.api
    for rail, subnet in RAILS.items():
        config = {"network": "fabric", "interface": {"name": rail}}
        api.create(device_class(rail, config | {"ipam": {"ranges": [{"subnet": subnet}]}}))
        api.create(service(rail, "fabric", "job-name=train", interface=rail))
    requests = [workloads.request(rail, rail, class_name=rail) for rail in RAILS]
    script = """for rail in rail0 rail1; do
        until ping -c1 -W1 -I $rail train-$((1 - JOB_COMPLETION_INDEX)).$rail; do sleep 0.2; done
    done; echo finished; sleep 3600"""
    spec = workloads.pod_spec([cluster.claim_devices(requests, template=True)], True, script, {})
    template = {"spec": spec | {"restartPolicy": "Never"}}
    job = {"completionMode": "Indexed", "completions": 2, "parallelism": 2, "template": template}
    api.create({"kind": "Job", "metadata": {"name": "train"}, "spec": job})


def condition(pod, kind):
    return next(entry for entry in pod.status()["conditions"] if entry["type"] == kind)


def is_healthy(pod):
    text = pod.exec("cat", f"{METADATA}/dra.net-metadata.json")
    content, _ = json.JSONDecoder().raw_decode(text)
    return content["requests"][0]["devices"][0]["attributes"]["dra.net/healthy"]["bool"]


@pytest.mark.example("service")
def test_pods_on_two_nodes_are_found_by_name_for_as_long_as_their_network_works(
    make_cluster, start_controller
):
    cluster = make_cluster(nodes=2, node_grace_s=20)
    api, (node1, node2) = cluster.api, cluster.nodes
    account = Account(cluster)  # So that the gate is set with the chart's rights.
    for rail in RAILS:
        cluster.switch.add_bridge(rail)
    for node in cluster.nodes:
        node.add_nic("shared0")
        for rail in RAILS:
            node.add_nic(rail, bridge=rail)
        Driver(node, SHARE, f"--kubeconfig={account.kubeconfig(node.name)}").start(wait=False)
    controller = start_controller(cluster)
    dns.start(cluster.control_plane)
    for node in cluster.nodes:
        node.driver.wait_ready()
        cluster.wait_published("shared0", *RAILS, node=node.name)
    api.apply(examples.text_of("service"))
    start_ranks(cluster)
    admin = {"securityContext": {"capabilities": {"add": ["NET_ADMIN"]}}}
    storage = cluster.claim("shared0", {"interface": {"acceptRA": True}}, deviceClassName="storage")
    client = cluster.start_pod(storage, node=node1, container=admin)

    def fetch(name):
        return client.exec("timeout", 5, "wget", "-qO-", name).strip()

    def looked_up():
        answer = client.attempt("nslookup", "-type=a", FULL_NAME).stdout
        return set(re.findall(r"10\.79\.0\.\d+", answer))

    def address_of(pod):
        return pod.net.addresses("net1")[0].partition("/")[0]

    replicas = {}
    for name in ("web-0", "web-1"):
        assert wait_for(lambda name=name: fetch(f"{name}.web"), timeout_s=120) == name
        replicas[cluster.find_pod(name).node] = cluster.find_pod(name)
    near, far = replicas[node1], replicas[node2]
    near_ip, far_ip = address_of(near), address_of(far)
    wait_for(looked_up, until={near_ip, far_ip}.__eq__)
    wait_for(lambda: "fd00:79::" in client.exec("nslookup", "-type=aaaa", FULL_NAME))
    for rank in api.list("Pod", labels="job-name=train"):
        pod = cluster.find_pod(rank["metadata"]["name"])
        log = wait_for(pod.logs, until=lambda text: "finished" in text, timeout_s=120)
        assert all(f"bytes from {subnet[:-4]}" in log for subnet in RAILS.values())

    # A pod gives itself addresses. A router's is published, and those are not.
    api.create(service("all", "storage", "!app"))
    own = ("10.79.0.200", "fd00:79::200")
    for address in own:
        client.exec("ip", "address", "add", address, "dev", "net1")
    wait_event(api, "all", "AddressWithheld", "the pod gave it to itself")
    cluster.switch.add_address("2001:db8:79::1/64")
    no_leases = "--dhcp-range=192.0.2.0,static"
    cluster.switch.dnsmasq(no_leases, "--enable-ra", "--dhcp-range=2001:db8:79::,ra-only")
    published = wait_for(
        lambda: list(endpoints_of(api, "all")),
        until=lambda addresses: any(ip.startswith("2001:db8:79:") for ip in addresses),
    )
    assert address_of(client) in published
    assert set(own).isdisjoint(published)
    for address in own:  # It would choose one as its source, which the forgery filter stops.
        client.exec("ip", "address", "del", address, "dev", "net1")

    # A link dies.
    assert is_healthy(far)
    node2.nics["shared0"].set_carrier(False)
    wait_for(looked_up, until={near_ip}.__eq__)
    wait_for(lambda: condition(far, "Ready")["status"] == "False")
    assert "net1: " in condition(far, "dra.net/NetworkReady")["message"]
    assert not is_healthy(far)
    assert "carrier" in explain(cluster, "web")
    node2.nics["shared0"].set_carrier(True)
    assert wait_for(lambda: fetch(f"{far.name}.web")) == far.name
    assert is_healthy(far)

    # A node dies.
    node2.power_off()
    wait_for(looked_up, until={near_ip}.__eq__, timeout_s=120)
    assert wait_for(lambda: fetch("web")) == near.name

    # The controller is replaced. Meanwhile the gate works, and its successor catches up.
    controller.stop()
    node1.nics["shared0"].set_carrier(False)
    wait_for(lambda: condition(near, "Ready")["status"] == "False")
    assert readiness_of(api, "web")[near_ip]
    start_controller(cluster)
    wait_for(lambda: not any(readiness_of(api, "web").values()))
    wait_for(looked_up, until=set().__eq__)
    node1.nics["shared0"].set_carrier(True)
    assert wait_for(lambda: fetch(f"{near.name}.web")) == near.name
