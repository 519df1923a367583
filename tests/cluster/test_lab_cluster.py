"""The lab's cluster, and how the fixtures reuse it."""

import subprocess
import uuid

import pytest

from nicbus_lab.lab import folder_of
from tests.support import NICBUS, tidy, wait_for
from tests.support.leftovers import Leftovers


def test_a_pod_outlives_restarts_of_the_daemons_and_runs_again_after_a_reboot(cluster, node):
    pod = cluster.start_pod(command="echo hello; exec sleep 1000")
    assert wait_for(pod.logs) == "hello\n"
    assert set(pod.net.links()) == {"lo", "eth0"}
    assert pod.can_ping(cluster.control_plane.address)
    first = pod.task("main")

    node.restart("containerd", "kubelet")
    cluster.control_plane.restart("kube-apiserver")
    assert pod.task("main") == first
    assert cluster.kubectl("exec", pod.name, "--", "hostname") == f"{pod.name}\n"

    node.reboot(hold=["kubelet"])
    assert not node.is_running("kubelet")
    node.start("kubelet")
    assert wait_for(lambda: pod.exec("hostname")) == f"{pod.name}\n"
    assert pod.task("main") != first


def test_a_bare_host_reaches_a_control_plane_that_has_no_kubelet(control_plane):
    host = control_plane.add_host()
    assert "dra.net" in host.run("kubectl", "get", "deviceclasses")
    assert control_plane.api.list("Node") == []


def test_tidying_undoes_a_test_that_ended_with_everything_broken(cluster, node, driver):
    baseline = tidy.Baseline(cluster)
    node.add_nic("data0")
    cluster.start_pod(cluster.claim("data0", class_config={}, template=True))
    cluster.add_node()
    node.ip("link add stray type bridge", "rule add priority 5 table 9")
    driver.kill("netagent")
    driver.freeze("plugin")
    node.stop("kubelet")

    baseline.restore()

    assert cluster.nodes == [node]
    assert set(node.links()) == {"lo", "uplink"}
    assert [process.name for process in node.processes] == ["containerd", "kubelet"]
    assert not node.path("/run/nicbus").exists()
    assert [entry["metadata"]["name"] for entry in cluster.api.list("DeviceClass")] == ["dra.net"]
    assert cluster.slices() == []
    wait_for(lambda: cluster.api.list("ResourceClaim"), until=lambda claims: not claims)


def lab(*args):
    return subprocess.run([*NICBUS, "lab", *args], capture_output=True, text=True)


@pytest.fixture
def name():
    name = f"test-{uuid.uuid4().hex[:8]}"
    yield name
    lab("down", "--name", name)


def test_the_command_starts_two_nodes_on_one_switch_and_removes_all_of_them(name):
    def on(node, script):
        return lab("exec", "--name", name, "--node", node, "sh", "-ec", script)

    up = lab("up", "--name", name, "--nodes", "2", "--no-feature-gates")
    assert up.returncode == 0, up.stderr
    assert on("node1", "kubectl get nodes").stdout.count(" Ready ") == 2
    assert on("node1", "ip address add 192.0.2.1/24 dev data0").returncode == 0
    ping = on("node2", "ip address add 192.0.2.2/24 dev data0; busybox ping -c1 192.0.2.1")
    assert ping.returncode == 0, ping
    assert on("node1", "exit 7").returncode == 7
    assert "already up" in lab("up", "--name", name).stderr
    assert "use one of control-plane, node1, node2, switch" in on("node3", "true").stderr
    leftovers = Leftovers(int((folder_of(name) / "owner").read_text()), name)
    assert leftovers.kinds() == {"process", "cgroup", "folder"}

    assert lab("down", "--name", name).returncode == 0

    assert not leftovers.find()
    assert "is not up" in on("node1", "true").stderr
