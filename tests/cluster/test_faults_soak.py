"""A short run of `make soak`."""

import pytest

from nicbus_lab.soak.churn import STARTED
from nicbus_lab.soak.run import soak
from nicbus_lab.soak.scene import Plan


@pytest.mark.alone
@pytest.mark.timeout(600)
def test_random_churn_under_random_faults_breaks_no_promise(cluster):
    plan = Plan(seed=9, pods=40, faults=12, slots=12, minutes=5)

    scene = soak(cluster, plan, print).scene

    assert scene.broken == []
    assert scene.counts[STARTED] >= plan.pods
    assert scene.faults.total() == plan.faults
