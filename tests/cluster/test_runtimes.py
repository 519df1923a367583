"""Pods that the runtime treats apart: with a user namespace, or in a StatefulSet."""

from nicbus_lab import workloads
from tests.support import Driver, wait_for

NET1 = {"interface": {"name": "net1"}}


def test_a_pod_with_a_user_namespace_gets_its_nic_and_gives_it_back(make_cluster):
    cluster = make_cluster(containerd2=True)  # 1.7 can't run such a pod.
    node = cluster.nodes[0]
    node.add_nic("data0", "192.0.2.10/24")
    cluster.switch.add_address("192.0.2.1/24")
    before = node.dump("data0")
    Driver(node).start()
    # A user namespace may mount proc only if one is in full view, and the lab covers some sysctls.
    node.sh("mkdir /run/lab/proc; mount -t proc proc /run/lab/proc")

    cluster.api.create({"kind": "RuntimeClass", "metadata": {"name": "own"}, "handler": "userns"})
    script = "cat /proc/self/uid_map; ip -o address show net1; echo done; exec sleep 600"

    claim = cluster.claim("data0", NET1)
    pod = cluster.start_pod(claim, command=script, hostUsers=False, runtimeClassName="own")

    seen = wait_for(pod.logs, until=lambda text: "done" in text).split()
    assert seen[:2] != ["0", "0"]
    assert "192.0.2.10/24" in seen
    assert pod.net.can_ping("192.0.2.1")
    pod.delete()
    assert node.dump("data0") == before


def test_a_stateful_sets_pod_gets_a_nic_again_when_it_is_replaced(cluster, node, driver):
    node.add_nic("data0", "192.0.2.10/24")
    spec = workloads.pod_spec([cluster.claim("data0", NET1, template=True)], True, None, {})
    labels = {"app": "db"}
    template = {"metadata": {"labels": labels}, "spec": spec}
    cluster.api.create(
        {
            "kind": "StatefulSet",
            "metadata": {"name": "db"},
            "spec": {"selector": {"matchLabels": labels}, "template": template},
        }
    )

    for _ in range(2):
        pod = wait_for(lambda: cluster.find_pod("db-0")).wait_running()
        assert pod.net.addresses("net1") == ["192.0.2.10/24"]
        pod.delete()
