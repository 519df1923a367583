"""What goes on for as long as a claim is attached: announcing, watching and renewing."""

import asyncio
import logging
from functools import partial

from msgspec.structs import replace

from nicbus.base import context
from nicbus.base.reasons import Reason
from nicbus.base.tasks import wait_until_set
from nicbus.bus.messages import Unhealthy
from nicbus_netagent.claims import addresses
from nicbus_netagent.claims.agent import Agent, ClaimTasks, netns_of
from nicbus_netagent.device import kinds
from nicbus_netagent.device.kinds.protocol import MISSING
from nicbus_netagent.journal.records import ClaimRecord, PodInterface
from nicbus_netagent.monitor import leases, link_wait, reattach
from nicbus_netagent.verify import reachability
from nicbus_netagent.verify.failed_checks import UNREACHABLE

log = logging.getLogger(__name__)

_AFTER_REPLY_S = 0.02  # For the runtime's answer to be on its way.
_RDMA_POLL_S = 2.0  # Older kernels send no event for a port's state.
_LEAST_GAP_S = 0.2  # Between looks, however fast a workload changes its links.
_LEAST_GAP_AT_A_LOSS_S = 0.005
_AFTER_NEWS_S = 2.0  # New addresses cost a write of the claim's status.
_ANNOUNCE_AGAIN_S = 1.0


def pin(agent: Agent, record: ClaimRecord) -> None:
    """For a sandbox that has its devices already, and so goes on without."""
    pod = netns_of(record)
    try:
        agent.kernel.pin(pod)
    except OSError as error:
        log.warning("can't pin the namespace of pod %s: %s", pod.sandbox.pod, error)


def start(agent: Agent, uid: str) -> None:
    """Safe to repeat. A restore of the claim ends it."""
    if uid in agent.tasks:
        return
    record = agent.store[uid]
    tasks = agent.tasks[uid] = ClaimTasks(record)
    if record.awaiting_link:
        tasks.start("link wait", partial(_complete, agent, uid))
    tasks.start("health watch", partial(_watch, agent, uid))
    tasks.start("announcement", partial(_announce, agent, uid))
    link_wait.hear_switches(agent, uid)
    if any(map(addresses.fixed, record.devices)):
        tasks.start("duplicate check", partial(addresses.report_duplicates, agent, uid))
    if reachability.positions(record):
        tasks.start("network check", partial(reachability.keep_checking, agent, uid))
    for position, device in enumerate(record.devices):
        if not device.is_missing:
            leases.start(agent, uid, position)


async def _announce(agent: Agent, uid: str) -> None:
    """Neighbours may know these addresses by another MAC, or the MAC by another port."""
    if agent.store[uid].awaiting_link:
        await agent.tasks[uid].link_wait_over.wait()
    for pause_s in (_AFTER_REPLY_S, _ANNOUNCE_AGAIN_S):
        await asyncio.sleep(pause_s)
        await link_wait.announce(agent, agent.store[uid])


async def _complete(agent: Agent, uid: str) -> None:
    """End an attach that waits for its links."""
    record = agent.store[uid]
    if lacks := await link_wait.until_usable(agent, uid):
        agent.emit_event(Reason.NOT_READY, record, f"the pod starts, though {lacks}")
    await link_wait.read_gid_indexes(agent, uid, range(len(record.devices)))
    await check(agent, uid)
    async with agent.claim_locks.hold(uid):
        # After a crash the wait is only made again, so nothing waits for this write.
        agent.store.transition(replace(agent.store[uid], awaiting_link=False), required=False)
        agent.tasks[uid].link_wait_over.set()
        agent.publish_attachment(agent.store[uid])


async def _watch(agent: Agent, uid: str) -> None:
    def on_change(a_link_went: bool) -> None:
        changed.set()
        if a_link_went:
            went.set()

    await asyncio.sleep(_AFTER_REPLY_S)
    record, changed, went = agent.store[uid], agent.tasks[uid].look_again, asyncio.Event()
    polled = any(
        device.snapshot.rdma and not kinds.of(device).shares_host_device
        for device in record.devices
    )
    with agent.kernel.follow_links(netns_of(record), on_change):
        while True:
            changed.clear()
            went.clear()
            await _look(agent, uid)
            is_news = agent.is_alive(record) and await addresses.follow(agent, uid)
            await (wait_until_set(changed, _RDMA_POLL_S) if polled else changed.wait())
            await asyncio.sleep(_LEAST_GAP_AT_A_LOSS_S)
            await wait_until_set(went, _AFTER_NEWS_S if is_news else _LEAST_GAP_S)


async def check(agent: Agent, uid: str) -> None:
    """Bring what is known of an attached claim's devices up to date, if they can be read."""
    try:
        await _look(agent, uid)
    except OSError as error:
        log.warning("can't read the health of the pod's devices: %s", error)


async def _look(agent: Agent, uid: str) -> None:
    """Takes no lock, so that a loss is reported whatever else is being done for the claim."""
    before, tasks = agent.store[uid], agent.tasks[uid]
    faults = await asyncio.to_thread(agent.kernel.faults, netns_of(before), before.devices)
    if agent.tasks.get(uid) is not tasks:
        return
    for position, fault in enumerate(faults):
        device = agent.store[uid].devices[position]
        was_lost = bool(device.interface and device.interface.lost)
        if was_lost or before.devices[position].is_missing != device.is_missing:
            fault = MISSING if was_lost else None  # The reading may be from the middle of a move.
        elif fault == MISSING:
            _mark_lost(agent, uid, position)
        # Discovery judges a child's parent, on the host.
        if not kinds.of(device).shares_host_device:
            agent.discovery.observe(device.name, fault)
        if fault == MISSING:
            tasks.start(
                f"reattach of device {position}", partial(reattach.run, agent, uid, position)
            )


def _mark_lost(agent: Agent, uid: str, position: int) -> None:
    device = agent.store[uid].devices[position]
    interface = replace(device.interface or PodInterface(), lost=True)
    record = agent.store[uid].with_devices([position], interface=interface)
    agent.store.transition(record, required=False)
    agent.publish_attachment(record)
    if kinds.of(device).shares_host_device:
        with context.about(device=device.name):
            agent.emit_event(Reason.UNHEALTHY, record, _unhealthy(device.name, MISSING))


def _unhealthy(name: str, fault: Unhealthy) -> str:
    remedy = ". New containers wait, and it is attached again once it is back on the node"
    return f"device {name} is unhealthy: {fault.message}{remedy * (fault == MISSING)}"


def health_changed(agent: Agent, name: str, fault: Unhealthy | None) -> None:
    """Take in discovery's verdict, once damped."""
    if fault:
        agent.unhealthy[name] = fault
    else:
        agent.unhealthy.pop(name, None)
    users = {record.claim.uid: record for record, _ in agent.store.users_of(name)}
    attached = [record for record in users.values() if record.attached]
    for record in attached:
        tasks = agent.tasks.get(record.claim.uid)
        if tasks and any(kinds.of(one).outlives_parent for one in record.devices):
            tasks.look_again.set()  # The pod's namespace has no event for it.
    for record in users.values():
        if record.attached or record.prepared:
            agent.publish_attachment(record)
    with context.about(device=name):
        if fault is None:
            log.info("the device is healthy again")
        elif fault.reason not in ("RestoreFailed", UNREACHABLE):  # Those have Events of their own.
            for record in attached:
                agent.emit_event(Reason.UNHEALTHY, record, _unhealthy(name, fault))
            if not attached:
                agent.failures.on_node(Reason.UNHEALTHY, _unhealthy(name, fault))
