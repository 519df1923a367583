"""Devices move as soon as CNI has set a sandbox up, while the runtime is still starting it."""

import contextlib

import pytest

from tests.support import Driver, wait_for

RESULTS = "/var/lib/cni/results"


@contextlib.contextmanager
def runc_held(node):
    """The runtime gets through CNI, and then can't start the sandbox. Gives the way to fail it."""
    runc = node.sh("readlink -f $(command -v runc)").strip()
    node.sh("cp $1 /run/real-runc; touch /run/runc-held", runc)
    node.write(
        "/run/slow-runc",
        "#!/bin/sh\nwhile [ -e /run/runc-held ]; do sleep 0.05; done\n"
        '[ ! -e /run/runc-fails ] && exec /run/real-runc "$@"\n',
    )
    node.sh("chmod +x /run/slow-runc; mount --bind /run/slow-runc $1", runc)
    try:
        yield lambda: node.run("mv", "/run/runc-held", "/run/runc-fails")
    finally:
        node.sh("rm -f /run/runc-held /run/runc-fails; busybox umount -l $1", runc)


def wait_networked(node, actor):
    def results():
        return [path.read_text() for path in node.path(RESULTS).glob("*-eth0")]

    wait_for(lambda: any(actor.pod.uid in text for text in results()), "CNI to set the pod up")


def test_a_nic_moves_before_the_sandbox_starts_and_returns_if_it_never_does(stage, node):
    Driver(node, "--reconcile-interval=1s").start()
    with runc_held(node) as fail:
        actor = stage.actor()
        wait_for(lambda: actor.nic not in node.links(), "the NIC to move")
        assert not node.path(f"/run/cdi/dra.net-nic-{actor.claim.uid}.json").exists()
        fail()
        actor.pod.wait_event("FailedCreatePodSandBox")
        stage.wait_home(actor.nic)

    actor.assert_never_bare()
    stage.end(actor)


@pytest.mark.usefixtures("driver")
def test_the_nic_of_a_pod_with_sysctls_moves_only_once_the_runtime_has_set_them(stage, node):
    sysctls = [{"name": "net.ipv4.tcp_syncookies", "value": "1"}]
    with runc_held(node):
        with_sysctl = stage.actor(securityContext={"sysctls": sysctls})
        wait_networked(node, with_sysctl)
        plain = stage.actor()
        wait_for(lambda: plain.nic not in node.links(), "the later pod's NIC to move")
        assert with_sysctl.nic in node.links()

    for actor in (with_sysctl, plain):
        actor.assert_never_bare()
    stage.end(with_sysctl, plain)
