"""What keeps a container from starting without its NIC, and what mends it if one does."""

import json
import sys

from tests.support import NICBUS, Driver, wait_for
from tests.support.stage import ALLOW
from tests.support.sysfs import Sysfs

NET1 = {"interface": {"name": "net1", "addresses": ["192.0.2.5/24"]}}
# Its log says what each run of the container saw first.
WITNESS = "ls /sys/class/net; trap exit TERM; sleep 3600 & wait"


def check(node, name):
    """One of the plugin's checks, from the file that `nicbus status` falls back on."""
    status = json.loads(node.path("/run/nicbus/status/plugin.json").read_text())
    return {one["name"]: one for one in status["checks"]}[name]


def end(pod, container=""):
    """Kill a container, or the sandbox, behind the kubelet's back."""
    task = pod.task(container).id
    pod.node.run("runc", "--root=/run/containerd/runc/k8s.io", "kill", task, "KILL")
    return task


def leave_published(cluster, node, nic):
    """As before a restart: a node that can't serve publishes nothing new."""
    node.add_nic(nic)
    earlier = Driver(node).start()
    cluster.wait_published(nic)
    earlier.stop()


def test_registration_is_held_while_the_control_file_exists(cluster, node):
    leave_published(cluster, node, "data0")
    node.write("/run/control/hold", "")
    driver = Driver(node, env={"REGISTER_CONTROL_FILE": "/run/control/hold"}).start(wait=False)
    wait_for(lambda: "is deleted" in check(node, "kubelet")["message"])
    pod = cluster.pod(cluster.claim("data0", NET1))
    pod.wait_event("FailedPrepareDynamicResources", "not registered")

    node.run("rm", "/run/control/hold")

    driver.wait_ready()
    assert "net1" in pod.wait_running().net.links()
    flags = ("--hostname-override=node1", "--cloud-provider-hint=NONE", "--run-dir=/run/other")
    env = {"REGISTER_CONTROL_FILE": "/run/nowhere/hold"}
    done = node.attempt(*NICBUS, "plugin", *flags, f"--kubeconfig={cluster.kubeconfig}", env=env)
    assert done.returncode == 1
    assert "REGISTER_CONTROL_FILE is /run/nowhere/hold, but its folder can't be read" in done.stderr


def test_a_deleted_socket_is_served_again_and_the_kubelet_finds_it(cluster, node, driver):
    node.add_nic("data0")
    node.run("rm", "-r", "/var/lib/kubelet/plugins/dra.net")

    driver["plugin"].wait_output("serving both anew")

    assert "net1" in cluster.start_pod(cluster.claim("data0", NET1)).net.links()
    # The kubelet may dial the socket that it knows before it has registered the plugin anew.
    wait_for(lambda: check(node, "kubelet")["ok"])


def test_it_waits_while_another_driver_serves_the_kubelet(node):
    path = "/var/lib/kubelet/plugins/dra.net/dra.sock"
    node.sh(f"mkdir -p $(dirname {path}); rm -f {path}")
    listen = "s = socket.socket(socket.AF_UNIX); s.bind(sys.argv[1]); s.listen(); print('up')"
    other = node.spawn(
        sys.executable, "-uc", f"import signal, socket, sys; {listen}; signal.pause()", path
    )
    other.wait_output("up")
    driver = Driver(node).start(wait=False)
    wait_for(lambda: f"is serving {path}" in check(node, "dranet")["message"])
    assert not check(node, "nri")["ok"]

    other.kill()

    driver.wait_ready()
    assert check(node, "kubelet")["ok"]


def test_prepare_waits_for_nri_and_says_so(cluster, node):
    leave_published(cluster, node, "data0")
    Driver(node, "--nri-socket=/run/late.sock").start(wait=False)
    wait_for(lambda: check(node, "kubelet")["ok"])
    claim = cluster.claim("data0", NET1)
    pod = cluster.pod(claim, listed=False, command=WITNESS)

    claim.wait_event("ClaimPrepareFailed", "has NRI turned on")
    assert not pod.has_started()

    node.run("ln", "-sf", "/run/nri/nri.sock", "/run/late.sock")
    try:
        assert "net1" in wait_for(pod.wait_running().logs)
        assert not pod.events("FailedPrepareDynamicResources")
    finally:
        node.run("rm", "/run/late.sock")


def test_a_second_pod_on_one_claim_waits_for_the_first_to_go(cluster, node, driver):
    node.add_nic("data0")
    claim = cluster.claim("data0", NET1)
    first = cluster.start_pod(claim)

    second = cluster.pod(claim, listed=False, command=WITNESS)

    second.wait_event("NetworkDeviceAttachFailed", "ResourceClaimTemplate")
    assert not second.has_started()
    assert "net1" in first.net.links()
    assert wait_for(claim.devices)[0]["networkData"]["interfaceName"] == "net1"
    assert len(list(node.path("/run/cdi").iterdir())) == 1
    first.delete()
    assert "net1" in wait_for(second.wait_running().logs)


def test_with_netagent_away_a_container_restarts_and_plain_pods_start(cluster, node, driver):
    node.add_nic("data0")
    pod = cluster.start_pod(cluster.claim("data0", NET1))
    driver.kill("netagent", "plugin")
    driver.start("plugin")
    wait_for(lambda: check(node, "netagent")["ok"] is False and check(node, "nri")["ok"])

    first_run = end(pod, "main")
    plain = cluster.pod()

    wait_for(lambda: pod.task("main").id != first_run)
    assert "net1" in wait_for(lambda: pod.exec("ls", "/sys/class/net"))
    plain.wait_running()
    assert not pod.events("Failed")


def test_with_the_plugin_down_only_an_unlisted_claim_starts_bare_and_is_told(
    cluster, node, allowing_driver
):
    driver = allowing_driver
    node.add_nics(["data0", "data1"])
    listed = cluster.pod(cluster.claim("data0", NET1), command=WITNESS)
    unlisted = cluster.pod(cluster.claim("data1", {"interface": {"name": "net1"}}), listed=False)
    listed.wait_running()
    unlisted.wait_running()
    driver.kill("plugin")

    old = end(unlisted)
    end(listed)

    wait_for(lambda: unlisted.task().id != old and unlisted.task("main"))
    assert "net1" not in unlisted.net.links()
    wait_for(lambda: listed.events("Failed"), "the runtime to refuse the container")

    driver.start("plugin")

    unlisted.wait_event("NetworkDeviceAttachedLate", "data1")
    assert "net1" in unlisted.net.links()
    assert "net1" in wait_for(listed.wait_running().logs)
    assert not listed.events("NetworkDeviceAttachedLate")


def test_on_a_host_with_no_test_program_an_old_spec_admits_no_new_sandbox(stage, node):
    driver = Driver(node, "--host-usr-dir=/run/no-usr").start()
    actor = stage.actor(listed=False)
    actor.assert_never_bare()
    driver.kill("plugin")

    actor.kill_sandbox()

    actor.pod.wait_event("Failed", "/dev/nicbus-sandbox")
    assert len(actor.starts()) == 1
    driver.start("plugin")
    actor.assert_never_bare(2)
    stage.end(actor)


def test_device_files_come_through_nri_and_with_the_plugin_down_through_cdi(
    cluster, node, tmp_path
):
    sysfs = Sysfs(tmp_path)
    for number in (1, 2):
        sysfs.add_function(f"0000:0{number}:00.0", pci_class=0x020700)
        sysfs.add_rdma(f"0000:0{number}:00.0", f"made_{number}")
        verbs = f"class/infiniband_verbs/uverbs{number}"
        sysfs.write(verbs, ibdev=f"made_{number}", dev=f"231:{192 + number}")
    driver = Driver(node, f"--sysfs-root={tmp_path}", "--link-ready-timeout=1s").start()
    cluster.wait_published("pci-0000-01-00-0", "pci-0000-02-00-0")

    def start(number, listed):
        expression = f'device.attributes["dra.net"].?rdmaDevice.orValue("") == "made_{number}"'
        config = {"interface": {"requireCarrier": False}}  # The kernel has no such RDMA port.
        claim = cluster.claim(None, config, selectors=[{"cel": {"expression": expression}}])
        return cluster.pod(claim, listed=listed)

    def files(pod):
        return pod.exec("sh", "-c", "cd /dev/infiniband && stat -c '%n %F %t:%T %a' *").strip()

    listed, unlisted = start(1, listed=True), start(2, listed=False)
    assert files(listed.wait_running()) == "uverbs1 character special file e7:c1 666"
    assert files(unlisted.wait_running()) == "uverbs2 character special file e7:c2 666"

    driver.kill("plugin")
    first_runs = {pod: end(pod, "main") for pod in (listed, unlisted)}

    wait_for(lambda: all(pod.task("main").id != run for pod, run in first_runs.items()))
    assert wait_for(lambda: files(listed)) == "uverbs1 character special file e7:c1 666"

    wait_for(lambda: unlisted.exec("ls", "/dev"))
    driver.start("plugin")

    unlisted.wait_event("NetworkDeviceAttachedLate", "main started without /dev/infiniband/uverbs2")
    assert not listed.events("NetworkDeviceAttachedLate")


def test_a_slow_link_holds_containers_back_and_one_that_slips_by_is_told(
    cluster, node, no_start_guard
):
    driver = Driver(node, ALLOW, "--link-ready-timeout=2m").start()
    nic = node.add_nic("data0")
    # The pod network's IPAM waits for this lock, which is between prepare and NRI's hook.
    lock = "/run/cni/networks/lab/lock"
    node.sh(f"mkdir -p $(dirname {lock})")
    pause = node.spawn("flock", "--no-fork", lock, "sh", "-c", "echo held; exec sleep infinity")
    pause.wait_output("held")
    pod = cluster.pod(cluster.claim("data0", NET1), listed=False)
    wait_for(lambda: list(node.path("/run/netns").iterdir()), "the sandbox to be begun")
    nic.set_carrier(False)
    pause.kill()

    pod.wait_event("Failed", "network devices are not attached yet")
    assert not pod.has_started()

    driver.kill("plugin")
    pod.wait_running()
    nic.set_carrier(True)
    driver.start("plugin")
    pod.wait_event("NetworkDeviceAttachedLate", "may have started without data0")


def test_a_pod_deleted_while_the_driver_is_down_is_cleared_after(cluster, node, driver):
    node.add_nic("data0", "192.0.2.10/24")
    before = node.dump("data0")
    claim = cluster.claim("data0", NET1)
    pod = cluster.start_pod(claim)
    assert claim.name in driver.cli("status").stdout
    driver.kill()

    pod.delete(force=True)
    wait_for(lambda: not list(node.path("/run/netns").iterdir()), "the sandbox to go")
    claim.delete()
    driver.start()

    wait_for(lambda: node.dump("data0") == before)
    wait_for(lambda: claim.name not in driver.cli("status").stdout)
    wait_for(lambda: not list(node.path("/run/nicbus/pods").glob("*/*")))
    assert not list(node.path("/run/cdi").iterdir())
