"""A pod that was refused goes by its class's present config, each time that the kubelet asks."""

from nicbus_lab.workloads import opaque, request
from tests.support import wait_for
from tests.support.invented import claim_manifest, lock_manifest, pooled_class


def test_a_pod_of_a_mistyped_class_says_what_it_waits_for_until_each_cause_is_mended(
    cluster, node, driver
):
    def edit(**ipam):
        config = {"interface": {"name": "net1"}, "ipam": ipam}
        cluster.api.patch("DeviceClass", "lan", {"spec": {"config": [opaque(config)]}})

    def wait_until_refused_for(reason):
        wait_for(lambda: claim.devices()[0]["conditions"][0], until=lambda c: c["reason"] == reason)

    node.add_nic("data0")
    cluster.api.create(pooled_class("lan", "192.0.2.0/33"))
    claim = cluster.claim_devices([request("data0", class_name="lan")])
    pod = cluster.pod(claim)
    wait_until_refused_for("ClaimPrepareFailed")

    other = cluster.api.create(claim_manifest("other", "lan"))["metadata"]
    cluster.api.create(lock_manifest("192.0.2.6/32", other, "node2", class_name="lan"))
    edit(ranges=[{"subnet": "192.0.2.6/31"}], perNamespace=1)
    wait_until_refused_for("NamespaceLimit")
    edit(ranges=[{"subnet": "192.0.2.6/32"}])
    wait_until_refused_for("PoolFull")
    edit(ranges=[{"subnet": "192.0.2.6/31"}])
    assert pod.wait_running().net.addresses("net1") == ["192.0.2.7/31"]
