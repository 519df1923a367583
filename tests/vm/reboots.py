"""For `make matrix`: each boot of the VM node takes three minutes."""

from tests.support import wait_for
from tests.support.vm import (  # noqa: F401
    GATEWAY,
    SLOW_S,
    VFS,
    cluster,
    end,
    lab,
    net1,
    node,
    running,
    start_nicbus,
)

# ruff: noqa: F811 (the fixtures)


def test_pods_get_their_devices_again_after_a_reboot_and_after_a_power_cut(cluster, node):
    pool = {
        "interface": {"name": "net1"},
        "ipam": {"ranges": [{"subnet": "192.0.2.0/24", "rangeStart": "192.0.2.100"}]},
    }
    pods = running(
        cluster.pod(cluster.claim(VFS[0], net1("192.0.2.31"))),
        cluster.pod(cluster.claim("eth1", pool)),
    )
    addresses = [pod.net.addresses("net1") for pod in pods]

    for is_orderly in (True, False):
        boot_id = node.boot_id
        if is_orderly:
            node.shut_down()
        node.reboot()
        start_nicbus(node)

        assert node.boot_id != boot_id
        for pod in pods:
            wait_for(lambda pod=pod: pod.task("main"), f"{pod} to run again", timeout_s=SLOW_S)
            assert pod.can_ping(GATEWAY, "-I", "net1", timeout_s=15)
        assert [pod.net.addresses("net1") for pod in pods] == addresses
        assert cluster.api.events("Node", "vm1", "JournalCorrupt", "default") == []

    end(*pods)
    assert VFS[0] in node.links()
