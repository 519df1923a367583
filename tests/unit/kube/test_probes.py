"""The kubelet's probes stand in for events' own look at the node's health."""

import asyncio
from types import SimpleNamespace

import pytest

from nicbus_events import health


@pytest.fixture
def node(monkeypatch):
    """Its clock stands still, though each period passes in a millisecond."""
    node = SimpleNamespace(causes={}, now=0.0, periods=0, probes=health.Probes(None))

    async def find_causes(service, timeout_s):
        return node.causes

    def until_next_s(period_s):
        node.periods += 1
        return 0.001

    monkeypatch.setattr(health, "find_causes", find_causes)
    monkeypatch.setattr(health, "until_next_s", until_next_s)
    monkeypatch.setattr(health, "time", SimpleNamespace(monotonic=lambda: node.now))
    return node


async def test_a_node_that_nobody_probes_is_looked_at_in_each_period(node):
    await node.probes.until_look_is_due()
    assert node.periods == 1


@pytest.mark.parametrize("change", ["a probe fails", "the probes stop"])
async def test_no_look_is_due_while_probes_pass(node, change):
    await node.probes.look()
    due = asyncio.create_task(node.probes.until_look_is_due())
    while node.periods < 3:
        assert not due.done()
        await asyncio.sleep(0.001)
    if change == "a probe fails":
        node.causes = {"plugin": "it is not answering"}
        assert await node.probes.look() == node.causes
    else:
        node.now += health.LOOK_EVERY_S + 1
    await asyncio.wait_for(due, 20)
