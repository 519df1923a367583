"""The image and the chart on the lab's cluster, with the pod's own RBAC and nothing more."""

import re
import signal
import tarfile

import pytest

from nicbus import __version__
from nicbus_lab import image_chart
from nicbus_lab.cluster import Cluster
from tests.support import NICBUS, wait_for
from tests.support import release as released
from tests.support.helm import SYSTEM, Release
from tests.support.stage import SHARED

pytestmark = [pytest.mark.xdist_group("docker"), pytest.mark.timeout(900)]

SERVICES = ("netagent", "plugin", "publisher", "events")


@pytest.fixture(scope="module")
def old_source(docker_lab):
    return released.unpack(docker_lab.folder / "release")


@pytest.fixture(scope="module")
def old_image(engine, image, old_source):
    """The release's code, over this image's libraries."""
    tag = f"{image.partition(':')[0]}:0.1.0"
    lines = (
        *(f"FROM {image}", "COPY . /old", f"ENV PYTHONPATH={released.python_path('/old')}"),
        "RUN sed -i s/nicbus_cli.main/nicbus.cli/ /opt/nicbus/bin/nicbus",
    )
    (old_source / "Dockerfile").write_text("\n".join(lines))
    engine.docker("build", f"--tag={tag}", old_source)
    return tag


@pytest.fixture(scope="module")
def own_cluster(engine, image, old_image):
    with Cluster(sync_frequency_s=3) as cluster:
        engine.docker("save", f"--output={cluster.folder}/image.tar", image, old_image)
        cluster.nodes[0].import_image(cluster.folder / "image.tar")
        (cluster.folder / "image.tar").unlink()
        cluster.api.delete("DeviceClass", "dra.net")  # The chart brings its own.
        yield cluster


@pytest.fixture
def operator(own_cluster, image, show_logs):
    show_logs(own_cluster)
    release = Release(own_cluster, image_chart.CHART, image)
    yield release
    print(release.logs())


@pytest.fixture
def release(operator):
    if not operator.pods():
        operator.install()
    return operator


def test_the_documented_upgrade_and_rollback_under_a_running_ping_lose_no_packet(
    operator, old_source
):
    release, cluster = operator, operator.cluster
    release.helm("uninstall", "nicbus", "--ignore-not-found", "--no-hooks", "--wait")
    release.install(old_source / "k8s/nicbus")
    release.node.add_nic("data1")
    cluster.switch.add_address("198.51.100.1/24")
    before = release.node.dump("data1")
    pool = {"subnet": "198.51.100.0/24", "rangeStart": "198.51.100.7", "rangeEnd": "198.51.100.7"}
    pod = cluster.start_pod(cluster.claim("data1", class_config={"ipam": {"ranges": [pool]}}))
    assert pod.can_ping("198.51.100.1")
    ping = cluster.switch.spawn("busybox", "ping", "-i", "0.02", "198.51.100.7")
    ping.wait_output("seq=1 ")

    release.upgrade()
    assert release.nicbus("version").stdout == f"nicbus {__version__}\n"
    assert release.type("helm rollback").returncode == 0
    release.wait_rolled_out()
    assert release.nicbus("version").stdout == "nicbus 0.1.0\n"
    release.upgrade()

    assert ping.running
    ping.signal(signal.SIGINT)
    output = ping.wait_output("packets transmitted")
    sent = int(re.search(r"(\d+) packets transmitted", output)[1])
    # The last may be in flight.
    assert set(map(int, re.findall(r"seq=(\d+)", output))) >= set(range(sent - 1))
    pod.delete()
    assert release.node.dump("data1") == before
    wait_for(lambda: not cluster.api.find("IPAddress", "198.51.100.7"))


def test_a_pod_gets_its_nic_and_the_tools_show_it(release):
    cluster = release.cluster
    release.node.add_nic("data0")
    cluster.switch.add_address("192.0.2.1/24")
    cluster.wait_published("data0")
    tap = cluster.control_plane.spawn(*release.exec_command("tap", "--claim=first"))
    tap.wait_output("listening")

    pool = {"ranges": [{"subnet": "192.0.2.0/24", "gateway": "192.0.2.1"}]}
    claim = cluster.claim("data0", {"interface": {"name": "net1"}, "ipam": pool}, name="first")
    pod = cluster.start_pod(claim)
    assert pod.can_ping("192.0.2.1")
    (address,) = wait_for(lambda: claim.devices()[0]["networkData"]["ips"])
    tap.wait_output(f"ok: net1 {address}")

    status = release.nicbus("status")
    assert status.returncode == 0, status.stdout
    assert re.search(
        rf"default/first +attached +default/{pod.name} .* net1 +{address}", status.stdout
    )
    assert re.search("^uplink .* no .*default route", release.nicbus("devices").stdout, re.M)

    release.kubectl("rollout", "status", "deployment/nicbus-controller", "--timeout=110s")
    archive = cluster.folder / "bundle.tar.gz"
    made = cluster.control_plane.attempt(*NICBUS, "bundle", archive)
    assert (made.returncode, made.stderr) == (0, "")
    with tarfile.open(archive) as bundle:
        folder = f"nicbus-bundle/nodes/{release.node.name}"
        assert address in bundle.extractfile(f"{folder}/status.json").read().decode()
        assert "attached data0" in bundle.extractfile(f"{folder}/netagent.log").read().decode()
        logs = [bundle.extractfile(item).read() for item in bundle if "/controller/" in item.name]
        assert any(logs)

    pod.delete()
    wait_for(lambda: not cluster.api.find("IPAddress", address.partition("/")[0]))
    assert "data0" in release.node.links()
    assert "forbidden" not in release.kubectl("logs", release.pod.name, "--all-containers").lower()
    assert release.restarts() == 0
    for name in ("nats", *SERVICES):  # What the chart's memory requests are set by.
        print(name, release.pod.exec("grep", "^Pss:", "/proc/1/smaps_rollup", container=name))


def test_the_controller_leads_from_its_pod_and_is_ready(release):
    release.kubectl("rollout", "status", "deployment/nicbus-controller", "--timeout=110s")
    lease = release.cluster.api.get("Lease", "nicbus-controller", SYSTEM)
    leader = lease["spec"]["holderIdentity"].partition("_")[0]
    wait_for(lambda: "the duties have begun" in release.kubectl("logs", leader))


def test_each_container_sees_only_its_own_secrets(release):
    for name in SERVICES:
        find = "ls /run/nicbus/bus; ls /run/secrets/*/serviceaccount 2>/dev/null | grep token; true"
        seen = set(release.pod.exec("sh", "-c", find, container=name).split())
        assert seen - {"tap"} == ({name} if name == "netagent" else {name, "token"})
        assert ("tap" in seen) == (name in ("netagent", "plugin"))


def test_a_liveness_probe_fails_only_while_its_program_is_frozen(release):
    pod = release.pod
    spec = pod.get()["spec"]
    probes = {
        container["name"]: container["livenessProbe"]["exec"]["command"]
        for container in spec["initContainers"][1:] + spec["containers"]
    }
    for name, probe in probes.items():
        pod.exec(*probe, container=name)

    runc = ("runc", "--root=/run/containerd/runc/k8s.io", "kill")
    for name in ("publisher", "nats"):
        release.node.run(*runc, pod.task(name).id, "STOP")
        try:
            if name == "publisher":  # In place of a minute's wait.
                pod.exec(
                    "touch", "-d", "-61 sec", "/run/nicbus/status/publisher.json", container=name
                )
            assert pod.attempt(*probes[name], container=name).returncode
        finally:
            release.node.run(*runc, pod.task(name).id, "CONT")
    wait_for(lambda: release.nicbus("status").returncode == 0)


def test_the_charts_class_gives_no_shared_link(release):
    release.node.add_nic(SHARED)
    release.cluster.wait_published(SHARED)
    pod = release.cluster.pod(release.cluster.claim(SHARED))
    pod.wait_event("FailedScheduling", "cannot allocate all claims")
    pod.delete()


def test_with_nri_off_the_pod_is_unready_and_says_why_once(release):
    node, restarts = release.node, release.restarts()
    config = node.folder / "containerd.toml"
    with_nri = config.read_text()
    config.write_text(with_nri.replace("disable = false", "disable = true"))
    try:
        node.restart("containerd")
        wait_for(lambda: not release.is_ready())
        events = release.cluster.api.events
        wait_for(lambda: [e for e in events("Node", node.name) if "NRI" in e["message"]])
        assert sum("NRI" in e["message"] for e in events("Node", node.name)) == 1
        assert re.search("nri +failing .*NRI", release.nicbus("status").stdout)
        assert "nri is not ok" in release.pod.logs("plugin")
    finally:
        config.write_text(with_nri)
        node.restart("containerd")
    wait_for(release.is_ready)
    assert release.restarts() == restarts


def test_with_no_claim_in_use_the_documented_removal_goes_through(release):
    assert release.type("cleanup=true").returncode == 0
    release.wait_rolled_out()
    assert "every device is home" in release.kubectl("logs", "-l", "app=nicbus")
    assert release.type("helm uninstall").returncode == 0
    api = release.cluster.api
    wait_for(lambda: not api.list("Pod", SYSTEM) and not api.list("Job", SYSTEM))
    for leftover in ("delete lease", "delete endpointslices", "label nodes"):
        assert release.type(leftover).returncode == 0
    assert not api.find("Lease", "nicbus-controller", SYSTEM)


def test_draining_and_removal_give_every_nic_back_as_it_was(release):
    cluster, node = release.cluster, release.node
    node.add_nic("data2", "203.0.113.2/25")
    node.add_nic("data3", "203.0.113.130/25")
    before = {name: node.dump(name) for name in ("data2", "data3")}
    config = {"interface": {"name": "net1", "mtu": 9000}}

    cluster.start_pod(cluster.claim("data2", config))
    release.kubectl("drain", node.name, "--ignore-daemonsets", "--force")
    assert node.dump("data2") == before["data2"]
    release.kubectl("uncordon", node.name)

    driver_pod = release.pod.uid
    forgotten = cluster.start_pod(cluster.claim("data3", config))
    assert release.nicbus("cleanup").returncode == 1
    assert "net1" in forgotten.net.links()
    for removal in ("helm uninstall", "cleanup=true"):
        refused = release.type(removal)
        assert refused.returncode == 1
        assert re.search(rf"default/\S+ +{forgotten.name} +{node.name}/data3", refused.stderr)
        if removal == "helm uninstall":
            assert release.type("helm get metadata").returncode == 0
    assert release.pod.uid == driver_pod
    assert "net1" in forgotten.net.links()

    release.upgrade("--set", "cleanup=true,forceCleanup=true")
    assert "data3: restored" in release.kubectl("logs", "-l", "app=nicbus")
    assert node.dump("data3") == before["data3"]

    assert release.type("helm uninstall").returncode == 0
    wait_for(lambda: not release.pods() and not cluster.slices(), timeout_s=90)
    assert "/run/nicbus" not in node.read("/proc/self/mounts")
