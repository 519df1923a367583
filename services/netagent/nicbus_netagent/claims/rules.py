"""The requests that change a running pod's network policy."""

from nicbus.base import context
from nicbus.bus.messages import Code, Empty, Refused, Sandbox
from nicbus.bus.policy_messages import ChangePeers, SetRules
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.claims.netns import netns_of
from nicbus_netagent.claims.operations import Operation
from nicbus_netagent.claims.seams import PodNetns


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


def _netns(agent: Agent, sandbox: Sandbox) -> PodNetns:
    for uid in agent.store.in_sandbox(sandbox.id):
        return netns_of(agent.store[uid])
    raise Refused(Code.NOT_PREPARED, "the sandbox has no devices")
