"""The requests that change a running pod's filters: its network policy, and its guard."""

from nicbus.base import context
from nicbus.bus.claim_messages import PoolReport
from nicbus.bus.messages import Code, Empty, Refused, Sandbox
from nicbus.bus.policy_messages import ChangePeers, SetRules
from nicbus_netagent.claims import newer_pools
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.claims.netns import netns_of
from nicbus_netagent.claims.operations import Operation
from nicbus_netagent.claims.seams import PodNetns
from nicbus_netagent.journal.records import ClaimRecord


async def set_rules(agent: Agent, request: SetRules, operation: Operation) -> Empty:
    with context.about(pod=request.sandbox.pod):
        async with agent.sandbox_locks.hold(request.sandbox.id):
            if request.rules.interfaces or agent.store.in_sandbox(request.sandbox.id):
                pod = _netns(agent, request.sandbox)
                await agent.firewalls.set_rules(pod, request.rules, request.released)
    return Empty()


async def change_peers(agent: Agent, request: ChangePeers, operation: Operation) -> Empty:
    with context.about(pod=request.sandbox.pod):
        async with agent.sandbox_locks.hold(request.sandbox.id):
            await agent.firewalls.change_peers(_netns(agent, request.sandbox), request)
    return Empty()


async def take_pools(agent: Agent, report: PoolReport, operation: Operation) -> Empty:
    agent.firewalls.class_pools = {pools.device_class: pools for pools in report.classes}
    for uid in [record.claim.uid for record in agent.store if record.guarded]:
        async with agent.claim_locks.hold(uid):
            if (record := agent.store.get(uid)) and record.attached and record.guarded:
                await _guard_newer_pools(agent, record)
    return Empty()


async def _guard_newer_pools(agent: Agent, record: ClaimRecord) -> None:
    """Have the claim's lock."""
    changed = newer_pools.added_to(record, agent.firewalls.class_pools)
    if changed.newer_pools != record.newer_pools:
        # Stored at once, as a record that waited for the filters could undo another's change.
        await agent.store.transition(changed, required=False)
        await agent.firewalls.resume(netns_of(record))


def _netns(agent: Agent, sandbox: Sandbox) -> PodNetns:
    for uid in agent.store.in_sandbox(sandbox.id):
        return netns_of(agent.store[uid])
    raise Refused(Code.NOT_PREPARED, "the sandbox has no devices")
