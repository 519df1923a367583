"""A careless tenant, on a cluster that has the chart with no guard turned on or off.

The values only say which links are offered, as the lab's NICs are veths. The RDMA device files of a
child need the guest, and are tested there. test_node_pod.py has the upgrade.
"""

import json
import tarfile
from contextlib import closing
from http.client import HTTPConnection

import pytest

from nicbus_lab import image_chart, start_guard
from nicbus_lab.cluster import Cluster
from nicbus_lab.kube_config import API_ADDRESS
from nicbus_lab.workloads import kill_task, tasks
from tests.support import NICBUS, device_class, opaque, request, wait_for
from tests.support.connections import connection
from tests.support.helm import Release
from tests.support.stage import SHARED

pytestmark = [pytest.mark.xdist_group("docker"), pytest.mark.timeout(900)]

REFUSED = "ClaimPrepareFailed"
GATEWAY, ROUTER = "192.0.2.1", "198.51.100.1"  # A class names the first, and none the second.
STORAGE = {
    "interface": {"name": "net1", "forwarding": False},
    "ipam": {"ranges": [{"subnet": "192.0.2.0/24", "gateway": GATEWAY}]},
    "verify": {"gateway": True},
}


@pytest.fixture(scope="module")
def installed(engine, image):
    with Cluster(sync_frequency_s=3, start_guard=False) as cluster:
        node = cluster.nodes[0]
        engine.docker("save", f"--output={cluster.folder}/image.tar", image)
        node.import_image(cluster.folder / "image.tar")
        (cluster.folder / "image.tar").unlink()
        cluster.api.delete("DeviceClass", "dra.net")
        node.add_nics([SHARED, "data0", "data1", "data2"])
        node.add_nic("dead0", up=False).set_carrier(False)
        node.add_nic("nfs0", "203.0.113.2/24")
        node.ip("link add overlay7 up type vxlan id 7 dstport 4789")
        for address in (GATEWAY, ROUTER, "203.0.113.1"):
            cluster.switch.add_address(f"{address}/24")
        cluster.api.create(device_class("storage", STORAGE))
        cluster.api.create(device_class("any"))
        with connection(node, cluster.switch, "203.0.113.1"):
            release = Release(cluster, image_chart.CHART, image)
            release.install()
            wait_for(lambda: start_guard.is_in_force(cluster.api))
            cluster.use_namespace("neighbour")
            neighbour = cluster.start_pod(cluster.claim_devices([storage()]), name="quiet-one")
            cluster.use_namespace("careless")
            yield release, neighbour


@pytest.fixture
def release(installed, show_logs):
    """The neighbour's network must still work after whatever the tenant did."""
    release, neighbour = installed
    show_logs(release.cluster)
    yield release
    print(release.logs())
    assert neighbour.can_ping(GATEWAY)
    (gateway,) = neighbour.net.ip_json(f"neighbour show {GATEWAY}")
    assert gateway["lladdr"] == release.cluster.switch.links()["br0"]["address"]
    release.cluster.api.delete("Pod")
    wait_for(lambda: not release.cluster.api.list("Pod"), "the tenant's pods to go")


def storage():
    return request(SHARED, class_name="storage")


def assert_refused(cluster, *cases):
    """Each case is a request, the claim's config, and the words that its Event must have."""
    claims = [cluster.claim_devices([wanted], [opaque(config)]) for wanted, config, *_ in cases]
    pods = [cluster.pod(claim) for claim in claims]
    for claim, (_, _, rule, way_out) in zip(claims, cases, strict=True):
        assert way_out in claim.wait_event(REFUSED, rule)["message"]
    assert not any(pod.has_started() for pod in pods)


def test_no_claim_gets_a_gateways_address_or_mac_or_a_classs_subnet(release):
    shared, mac = (
        request(SHARED, class_name="any"),
        release.cluster.switch.links()["br0"]["address"],
    )
    own_pool = {"ipam": {"ranges": [{"subnet": "192.0.2.0/24"}]}}
    probed, reserved = "conflictDetection: false", "reserveSubnets: false"

    def fixed(address, **more):
        return {"interface": {"addresses": [f"{address}/24"], **more}}

    assert_refused(
        release.cluster,
        (shared, fixed(GATEWAY), "a gateway of DeviceClass storage", reserved),
        (shared, fixed(ROUTER), f"{ROUTER} is in use by {mac}", probed),
        (shared, fixed("198.51.100.9", hardwareAddr=mac), f"{mac} is in use", probed),
        (shared, own_pool, "192.0.2.0/24 of DeviceClass storage", reserved),
        (request("data0"), own_pool, "192.0.2.0/24 of DeviceClass storage", reserved),
    )


def test_a_claim_may_add_to_its_class_and_not_override_it(release):
    cluster = release.cluster
    pod = cluster.pod(cluster.claim_devices([storage()], [opaque({"interface": {"mtu": 1400}})]))

    assert_refused(
        cluster,
        (storage(), {"interface": {"forwarding": True}}, "interface.forwarding", "final: false"),
        (storage(), {"verify": {"gateway": False}}, "verify.gateway", "final: false"),
    )
    assert pod.wait_running().net.links()["net1"]["mtu"] == 1400


def test_the_nodes_own_links_are_not_offered(release):
    devices = json.loads(release.nicbus("devices", "--json").stdout)
    why_not = {device["link"]: device["why_not"] for device in devices}

    assert not {"overlay7", "nfs0", "uplink"} & set(release.cluster.published())
    assert "tunnel" in why_not["overlay7"]
    assert "(NFS); --offer-links=nfs0" in why_not["nfs0"]


def test_a_pod_waits_for_a_dead_link(release):
    pod = release.cluster.pod(release.cluster.claim("dead0"))

    pod.wait_event("NetworkDeviceNotReady", "requireCarrier: false")
    assert not pod.has_started()

    release.node.nics["dead0"].set_carrier(True)
    pod.wait_running()


def test_the_next_tenant_finds_no_trace_of_the_last(release):
    node, cluster = release.node, release.cluster

    def picture():
        return node.dump("data1"), node.run("bridge", "fdb", "show", "dev", "data1")

    before = picture()
    pod = cluster.start_pod(cluster.claim("data1", {"interface": {"name": "net1"}}))
    pod.net.run("bridge", "fdb", "add", "02:00:00:00:77:01", "dev", "net1", "self")
    pod.net.ip("maddress add 01:00:5e:00:77:01 dev net1", "link set net1 promisc on")
    pod.delete()

    assert picture() == before


def test_with_another_default_route_other_nodes_pods_are_reached_by_eth0(release):
    cluster, far = release.cluster, "198.19.200.0/22"
    cluster.api.create({"kind": "Node", "metadata": {"name": "far"}, "spec": {"podCIDRs": [far]}})
    cluster.kubectl("cordon", "far")
    config = {"interface": {"addresses": ["198.51.100.20/24"]}, "defaultRoute": [ROUTER]}

    pod = cluster.start_pod(cluster.claim("data2", config))

    ways = [pod.net.ip_json(f"route get {to}")[0]["dev"] for to in ("198.19.200.5", "203.0.113.9")]
    assert ways == ["eth0", "data2"]
    cluster.api.delete("Node", "far")


def test_the_tenant_learns_nothing_of_its_neighbour(release):
    cluster, node = release.cluster, release.node
    pod = cluster.start_pod()
    archive = cluster.folder / "bundle.tar.gz"
    cluster.start_pod(cluster.claim_devices([storage()]), name="own")

    metrics = pod.exec("wget", "-qO-", f"http://{node.address}:9177/metrics")
    cluster.control_plane.run(*NICBUS, "bundle", "-n", "careless", archive)

    with tarfile.open(archive) as bundle:
        files = {member.name: bundle.extractfile(member).read().decode() for member in bundle}
    assert "careless/own" in files[f"nicbus-bundle/nodes/{node.name}/netagent.log"]
    assert "dranet_driver_" in metrics
    texts = files | {"metrics": metrics}
    assert [
        name for name in texts if "quiet-one" in texts[name] or "neighbour/" in texts[name]
    ] == []
    with closing(HTTPConnection("127.0.0.1", 9177, timeout=10)) as local:
        with node.entered():
            local.connect()
        local.request("GET", "/metrics")
        assert "quiet-one" in local.getresponse().read().decode()


def test_the_nodes_token_writes_no_other_nodes_slice_and_no_services_address(release):
    token = release.pod.exec(
        "cat", "/run/secrets/kubernetes.io/serviceaccount/token", container="plugin"
    )
    pool = {"name": "other", "generation": 1, "resourceSliceCount": 1}
    foreign = {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceSlice",
        "metadata": {"name": "forged"},
        "spec": {"driver": "dra.net", "nodeName": "other", "pool": pool},
    }

    def refusal(*args, stdin=""):
        plane = release.cluster.control_plane
        return plane.attempt("kubectl", f"--token={token}", *args, stdin=stdin).stderr

    assert "only the dra.net slices" in refusal("create", "-f-", stdin=json.dumps(foreign))
    assert "none of a Service's" in refusal("delete", "ipaddress", API_ADDRESS)


def test_a_pod_that_lists_no_claim_does_not_run_without_it_while_the_driver_is_down(release):
    cluster, node = release.cluster, release.node
    command = "ls /sys/class/net; trap exit TERM; sleep 9999 & wait"
    pod = cluster.start_pod(cluster.claim_devices([storage()]), listed=False, command=command)
    first = pod.task().id
    plugin = ("runc", "--root=/run/containerd/runc/k8s.io", "kill", release.pod.task("plugin").id)

    node.run(*plugin, "STOP")
    try:
        kill_task(node, first)
        pod.wait_event("Failed")
        assert [task for task in tasks(node) if task.pod_uid == pod.uid and task.container] == []
    finally:
        node.run(*plugin, "CONT")

    wait_for(
        lambda: pod.task("main") and pod.task().id != first and pod.is_running(), timeout_s=120
    )
    assert "net1" in pod.logs().split()


def test_neither_a_taint_nor_an_uninstall_takes_the_driver_from_under_a_pod(release):
    cluster, driver = release.cluster, release.pod
    pod = cluster.start_pod(cluster.claim("data0"))

    cluster.kubectl("taint", "node", release.node.name, "example.com/leave=now:NoExecute")
    pod.delete()
    # Helm's check runs in a pod, which keeps off tainted nodes. This node is the only one.
    cluster.kubectl("taint", "node", release.node.name, "example.com/leave-")
    refused = release.type("helm uninstall")

    assert (refused.returncode, "quiet-one" in refused.stderr) == (1, True)
    assert release.pod.uid == driver.uid
    assert "deletionTimestamp" not in driver.get()["metadata"]
    assert "data0" in release.node.links()
