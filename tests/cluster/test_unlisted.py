"""Pods that nothing would hold back are refused, and those that already run are left alone."""

import json

from nicbus_lab import workloads
from tests.support import NICBUS, Driver, wait_for
from tests.support.stage import ALLOW

NOT_PREPARED = "FailedPrepareDynamicResources"
LINES = 'Add `resources: {claims: [{name: "claim0"}]}` to container main'


def unlisted_findings(cluster, node):
    done = node.attempt(*NICBUS, "check", "-o", "json", f"--kubeconfig={cluster.kubeconfig}")
    findings = json.loads(done.stdout)["findings"]
    return [finding["message"] for finding in findings if finding["check"] == "unlisted"]


def test_an_unlisted_pod_is_refused_at_its_next_start_and_not_before(
    stage, cluster, node, no_start_guard
):
    driver = Driver(node, ALLOW).start()
    listed, running = stage.pair()
    running.assert_never_bare()
    listed.assert_never_bare()
    driver.kill("plugin")
    driver.flags.remove(ALLOW)
    driver.start("plugin")

    new = stage.actor(listed=False)
    joining = stage.cast(listed.claim, listed.nic, listed.wanted, listed=False)

    assert "--unlisted-claims=allow" in new.pod.wait_event(NOT_PREPARED, LINES)["message"]
    new.claim.wait_event("ClaimPrepareFailed", LINES)
    joining.pod.wait_event("NetworkDeviceAttachFailed", LINES)
    assert not new.starts() + joining.starts()
    where = (f"--kubeconfig={cluster.kubeconfig}", "-n", new.pod.namespace)
    explained = node.attempt(*NICBUS, "explain", f"pod/{new.pod.name}", *where).stdout
    assert "mend its manifest" in explained
    assert node.attempt(*NICBUS, "in-use", *where).returncode == 1
    assert node.attempt(*NICBUS, "in-use", *where, "-n", "another").returncode == 0
    for actor in (new, joining):
        actor.pod.delete()

    node.restart("kubelet")
    sandbox = running.pod.task().id
    workloads.kill_task(node, running.pod.task("main").id)
    running.assert_never_bare(2)
    assert running.pod.task().id == sandbox
    [finding] = unlisted_findings(cluster, node)
    assert f"{running.pod.namespace}/{running.pod.name}" in finding
    assert LINES in finding

    driver.wait_ready()
    running.kill_sandbox()

    running.pod.wait_event(NOT_PREPARED, LINES)
    assert len(running.starts()) == 2
    stage.end(listed, running)


def test_a_runtime_with_cdi_off_gets_no_new_pod_until_it_is_on_again(stage, cluster, node, driver):
    config = node.folder / "containerd.toml"
    with_cdi = config.read_text()

    def restart_runtime(text):
        config.write_text(text)
        node.restart("containerd")

    def cdi_check():
        parts = json.loads(driver.cli("status", "--json").stdout)["parts"]
        checks = (check for part in parts for check in part["checks"])
        return next(check for check in checks if check["name"] == "cdi")

    try:
        restart_runtime(with_cdi.replace("enable_cdi = true", "enable_cdi = false"))
        driver.wait_ready()
        nic = stage.add_nic()
        first = stage.actor()
        first.assert_never_bare()
        assert not cdi_check()["ok"]

        driver.restart("plugin", wait=False)
        second = stage.actor(nic)

        second.pod.wait_event(NOT_PREPARED, "enable_cdi = true")
        assert "enable_cdi = true" in cdi_check()["message"]
        wait_for(
            lambda: cluster.api.events("Node", node.name, "DriverNotReady", "default"),
            until=lambda events: any("CDI off" in event["message"] for event in events),
        )
        assert not second.starts()
    finally:
        restart_runtime(with_cdi)

    second.assert_never_bare()
    assert cdi_check()["ok"]
    assert len(first.starts()) == 1
    stage.end(first, second)
