"""`nicbus test` and a job on four nodes, two switches and four rails. The tests share one lab."""

import json
import re
import shutil
import signal
from pathlib import Path
from xml.etree import ElementTree

import pytest

from nicbus_lab import apt, cache, image, probe_image, programs
from nicbus_lab.cluster import Cluster
from nicbus_lab.controller import Controller
from nicbus_lab.driver import NICBUS
from nicbus_lab.fabric import Fabric
from nicbus_lab.workloads import device_class, request
from tests.support import Driver, examples, probers, wait_for

IPERF3_IMAGE = "nicbus.test/iperf3:1"


@pytest.fixture(scope="module")
def running():
    with Cluster(nodes=4) as cluster:
        fabric = Fabric(cluster.nodes, rails=4)
        for driver in [
            Driver(node, "--link-ready-timeout=3s").start(wait=False) for node in cluster.nodes
        ]:
            driver.wait_ready()
        restricted = {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
        cluster.use_namespace("acceptance")
        cluster.api.patch("Namespace", "acceptance", {"metadata": restricted})
        cluster.api.create(fabric.device_class())
        fabric.wait_published(cluster)
        yield cluster, fabric


@pytest.fixture
def cluster(running, show_logs):
    show_logs(running[0])
    running[0].api.namespace = "acceptance"
    return running[0]


@pytest.fixture
def fabric(running):
    return running[1]


def leftovers(cluster):
    kinds = ("Pod", "ResourceClaim", "Job")
    return [(kind, item["metadata"]["name"]) for kind in kinds for item in cluster.api.list(kind)]


def command(cluster, *args):
    return (*NICBUS, "test", "-n", cluster.api.namespace, *args)


def run(cluster, *args, status):
    done = cluster.control_plane.attempt(*command(cluster, *args), timeout_s=240)
    assert done.returncode == status, done.stdout[:2000] + done.stderr
    assert leftovers(cluster) == []
    return done.stdout


def causes(cluster, *args):
    report = json.loads(run(cluster, *args, "-o", "json", status=1))
    assert report["untested"] == []
    return [(entry["kind"], entry["where"], entry["message"]) for entry in report["findings"]]


def place(fabric, node, rail):
    return f"{node.name}/{rail} (port {node.nics[rail].port} of switch {fabric.leaf(node)})"


def rules(cluster):
    selectors = (rule["spec"]["deviceSelector"] for rule in cluster.api.list("DeviceTaintRule"))
    return sorted(f"{selector['pool']}/{selector['device']}" for selector in selectors)


def test_a_dead_port_is_named_and_kept_from_jobs_until_the_fabric_passes(cluster, fabric):
    node = cluster.nodes[2]
    with fabric.dead_port(node, "fabric1"):
        assert causes(cluster, "rails", "--taint") == [
            (
                "link",
                place(fabric, node, "fabric1"),
                "no IPv4 packet gets through; no IPv6 packet gets through",
            )
        ]
    assert rules(cluster) == ["node3/fabric1"]
    namespace = cluster.api.namespace
    cluster.use_namespace("default")
    job = cluster.pod(cluster.claim("fabric1"), node=node)
    job.wait_event("FailedScheduling", "cannot allocate")
    job.delete()
    cluster.use_namespace(namespace)

    printed = run(cluster, "rails", status=0)

    assert (
        len(re.findall(r"^fabric\d +4/4 +6/6 +ipv4,ipv6 +0.00% +\d+/\d+ us$", printed, re.M)) == 4
    )
    assert "Passed: class rails on 4 nodes and 4 rails, in 3 rounds" in printed
    assert rules(cluster) == []
    assert all(set(fabric.rails) <= set(node.links()) for node in cluster.nodes)


def test_a_small_mtu_between_the_switches_is_one_cause(cluster, fabric):
    with fabric.narrow_trunk(1500):
        [narrow] = causes(cluster, "rails")
    assert narrow[:2] == ("path", "between switches leaf1 and leaf2")


def test_a_lossy_link_is_one_cause(cluster, fabric):
    node = cluster.nodes[0]
    with fabric.lossy(node, "fabric3", 0.05):
        [lossy] = causes(cluster, "rails")
    assert lossy[:2] == ("link", place(fabric, node, "fabric3"))


def test_two_faults_at_once_are_two_causes(cluster, fabric):
    node = cluster.nodes[1]
    with fabric.narrow_trunk(1500), fabric.lossy(node, "fabric2", 0.05):
        narrow, lossy = causes(cluster, "rails", "--taint")

    assert narrow[:2] == ("path", "between switches leaf1 and leaf2")
    assert re.fullmatch(r"packets over 150\d bytes are dropped, with an MTU of 9000", narrow[2])
    assert lossy[:2] == ("link", place(fabric, node, "fabric2"))
    assert 3 < float(lossy[2].partition("%")[0]) < 7
    assert rules(cluster) == ["node2/fabric2"]
    assert "from 1 device" in run(cluster, "rails", "--untaint", status=0)
    assert rules(cluster) == []


def test_swapped_cables_are_one_cause(cluster, fabric):
    node = cluster.nodes[3]
    with fabric.swapped(node, "fabric0", "fabric3"):
        [suite] = ElementTree.fromstring(run(cluster, "rails", "-o", "junit", status=1))
    [case] = suite.findall("testcase[failure]")
    assert case.get("name") == " and ".join(place(fabric, node, f"fabric{n}") for n in (0, 3))
    assert case[0].get("message").startswith("their cables are swapped")


def iperf3_image():
    programs.require([probers.IPERF3])
    unpacked = cache.root() / "packages/iperf3"
    program = Path(shutil.which("iperf3", path=f"{unpacked}/usr/bin:{cache.host_path()}"))
    files = image.busybox_files() | {"bin/iperf3": program.read_bytes()}
    return image.pack(
        [IPERF3_IMAGE], files | probe_image.with_libraries([program], apt.library_path(unpacked))
    )


def test_iperf3_runs_from_its_image_and_a_busy_node_is_no_pass(cluster, fabric):
    (archive := cluster.folder / "iperf3.tar").write_bytes(iperf3_image())
    for node in cluster.nodes[:2]:
        node.import_image(archive)
    one_rail = device_class("one-rail", {"ipam": {"ranges": [{"subnet": "192.0.2.0/24"}]}})
    one_rail["spec"]["selectors"] = [
        {"cel": {"expression": 'device.attributes["dra.net"].ifName == "fabric0"'}}
    ]
    cluster.api.create(one_rail)
    namespace = cluster.api.namespace
    cluster.use_namespace("default")
    job = cluster.start_pod(cluster.claim("fabric0"), node=cluster.nodes[2], name="trainer")
    cluster.use_namespace(namespace)

    options = ("--bandwidth", f"--image={IPERF3_IMAGE}", "--duration=1", "-o", "json")
    nodes = "kubernetes.io/hostname!=node4"
    report = json.loads(run(cluster, "one-rail", "-l", nodes, *options, status=2))
    job.delete()

    assert report["untested"] == [
        {"node": "node3", "rail": "", "reason": "it is busy with default/trainer"}
    ]
    [pair] = report["pairs"]
    assert (report["findings"], pair["gigabitsPerSecond"]["bandwidth"] > 0) == ([], True)


def test_a_link_that_holds_its_pod_back_is_named_and_the_other_rails_are_tested(cluster, fabric):
    node, gateways = cluster.nodes[0], fabric.device_class("verified", verify={"gateway": True})
    ipam = gateways["spec"]["config"][0]["opaque"]["parameters"]["ipam"]
    ipam["ranges"] = ipam["ranges"][::2]
    for number, entry in enumerate(ipam["ranges"]):
        entry["gateway"] = f"10.{100 + number}.0.254"
        fabric.switch.add_address(f"{entry['gateway']}/24", f"leaf1-fabric{number}")
    cluster.api.create(gateways)
    with fabric.dead_port(node, "fabric2"):
        [(kind, where, what)] = causes(cluster, "verified", "-l", "kubernetes.io/hostname!=node4")
    assert (kind, where) == ("link", place(fabric, node, "fabric2"))
    assert what.startswith("it fails the class's verify: gateway 10.102.0.254 ")


def test_a_link_that_is_down_on_its_node_and_has_no_cable_is_named(cluster, fabric):
    node = cluster.nodes[3]
    node.ip("link set fabric1 down")
    node.nics["fabric1"].set_carrier(False)
    try:
        found = causes(cluster, "rails", "-l", "kubernetes.io/hostname!=node1")
    finally:
        node.nics["fabric1"].set_carrier(True)
        node.ip("link set fabric1 up")
    assert found == [("link", place(fabric, node, "fabric1"), "it has no carrier")]


@pytest.mark.example("gpu-leaf-group")
def test_a_job_runs_under_one_leaf_and_is_evicted_only_for_a_fault_of_its_own(cluster, fabric):
    cluster.use_namespace("default")
    controller = Controller(cluster).start()
    cluster.api.create(fabric.device_class("evicting", evictAfter="8s"))
    cluster.claim_devices(
        [request(None, "rails", "evicting", count=4)], name="rails", template=True
    )
    cluster.api.apply(examples.text_of("gpu-leaf-group"))
    made = wait_for(lambda: cluster.api.list("Pod"), until=lambda pods: len(pods) == 2)
    pods = [cluster.find_pod(pod["metadata"]["name"]).wait_running() for pod in made]
    nodes = [pod.node for pod in pods]
    assert fabric.leaf(nodes[0]) == fabric.leaf(nodes[1])
    groups = [node["metadata"]["labels"]["dra.net/leaf-group"] for node in cluster.api.list("Node")]
    assert groups[0] == groups[1] != groups[2] == groups[3]

    ports = [node.nics["fabric3"].port for node in nodes]
    fabric.switch.ip(*(f"link set {port} down" for port in ports))
    for pod, other in zip(pods, reversed(nodes), strict=True):
        pod.wait_event("NetworkDeviceEvictionWithheld", f"devices of {other.name} died with it")
    fabric.switch.ip(*(f"link set {port} up" for port in ports))
    wait_for(lambda: not any(cluster.published(n.name)["fabric3"].get("taints") for n in nodes))
    assert all(pod.is_running() for pod in pods)

    nodes[0].nics["fabric2"].set_carrier(False)
    pods[0].wait_event("NetworkDeviceEviction", "device fabric2 has been dead (NoCarrier)")
    pods[0].wait_gone()
    wait_for(lambda: len(cluster.api.list("Pod")) == 2, "the Job to replace its pod")
    taints = wait_for(
        lambda: cluster.published(nodes[0].name)["fabric2"]["taints"], until=lambda t: len(t) == 1
    )
    assert (taints[0]["effect"], pods[1].is_running()) == ("NoSchedule", True)

    nodes[0].nics["fabric2"].set_carrier(True)
    cluster.kubectl("delete", "jobs,pods", "--all")
    controller.stop()
    wait_for(
        lambda: not any("allocation" in c["status"] for c in cluster.api.list("ResourceClaim"))
    )
    wait_for(lambda: not cluster.published(nodes[0].name)["fabric2"].get("taints"))


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_run_that_is_cut_short_leaves_nothing(cluster, ending):
    nodes = "kubernetes.io/hostname in (node2,node3)"
    slow = command(cluster, "rails", "-l", nodes, "--packets=10000", "--across-rails=isolated")
    # A shell has what it starts in the background ignore Ctrl-C.
    process = cluster.control_plane.spawn("env", "--default-signal=INT", *slow)
    wait_for(lambda: len(cluster.api.list("Pod")) == 2)

    process.signal_family(ending)
    process.wait()

    if ending == signal.SIGKILL:  # As if its minute had passed.
        [job] = cluster.api.list("Job")
        assert job["spec"]["activeDeadlineSeconds"] < 300
        cluster.api.patch("Job", job["metadata"]["name"], {"spec": {"activeDeadlineSeconds": 1}})
        wait_for(lambda: leftovers(cluster), until=lambda left: not left)
    else:
        assert (process.poll(), leftovers(cluster)) == (130, [])
