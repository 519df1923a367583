"""A claim is prepared as soon as its pod is bound, whether or not the kubelet ever asks."""

from tests.support import wait_for

# The kubelet prepares a pod's claims only once it has mounted its volumes.
LATE_VOLUME = {"name": "late", "configMap": {"name": "late"}}
NET1 = {"interface": {"name": "net1"}}


def held_up(stage, cluster):
    nic = stage.add_nic()
    claim = cluster.claim(nic, NET1)
    mounts = {"volumeMounts": [{"name": "late", "mountPath": "/late"}]}
    pod = cluster.pod(claim, container=mounts, volumes=[LATE_VOLUME])
    wait_for(lambda: f"journal row {claim.uid}" in stage.leftovers(), "the claim to be prepared")
    return nic, claim, pod


def test_a_pod_that_ends_before_the_kubelet_asks_leaves_its_nic_to_the_next(stage, cluster, driver):
    nic, _, pod = held_up(stage, cluster)
    assert 'count{method="PrepareResourceClaims"}' not in driver.http_get("/metrics")[1]

    pod.delete()

    # Well within --reconcile-interval, which would mend it too.
    wait_for(stage.leftovers, until=lambda left: not left, timeout_s=30)
    heir = stage.actor(nic)
    heir.assert_never_bare()
    assert not heir.claim.events("ClaimPrepareFailed")
    stage.end(heir)


def test_a_nic_that_fails_before_the_kubelet_asks_keeps_its_pod_waiting(stage, cluster, driver):
    nic, claim, pod = held_up(stage, cluster)
    stage.node.nics[nic].set_carrier(False)
    wait_for(lambda: cluster.published()[nic]["taints"])

    cluster.api.create({"kind": "ConfigMap", "metadata": {"name": "late"}})

    claim.wait_event("ClaimPrepareFailed", "has no carrier")
    assert not pod.has_started()
    stage.node.nics[nic].set_carrier(True)
    assert "net1" in pod.wait_running().net.links()
