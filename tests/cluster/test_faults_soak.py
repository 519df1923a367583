"""A short run of `make soak`."""

import pytest

from nicbus_lab.soak.run import soak
from nicbus_lab.soak.scene import STARTED, Plan
from tests.support import Driver


@pytest.mark.alone
@pytest.mark.timeout(900)
def test_random_churn_under_random_faults_breaks_no_promise(make_cluster):
    # This seed deals each kind of fault to links and to the controller, and restarts of nicbus,
    # containerd and the kubelet.
    plan = Plan(seed=31589, pods=40, faults=14, changes=11, slots=12, minutes=7)

    scene = soak(make_cluster(), plan, print, Driver).scene

    assert scene.broken == []
    assert scene.counts[STARTED] >= plan.pods
    assert scene.faults.total() == plan.faults
    assert len(scene.changes) == plan.changes  # Each kind, once.
    assert scene.counts["claims not listed"] > 0
    assert scene.counts["probes of the isolated pod"] > 0
