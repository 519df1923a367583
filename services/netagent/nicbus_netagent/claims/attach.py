"""Attach and detach: all of a pod's devices go in, or none."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from nicbus.base import context
from nicbus.base.metrics import DRANET_BUCKETS, Counter, Histogram
from nicbus.base.reasons import Reason
from nicbus.base.tasks import spawn
from nicbus.bus.claim_messages import Attach, Attachments, Detach
from nicbus.bus.messages import Code, Obstacle, Refused, Sandbox
from nicbus.bus.policy_messages import PodRules
from nicbus_netagent.claims import reconcile, restore, survey
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.claims.firewalls import PolicyFailed
from nicbus_netagent.claims.netns import find_netns
from nicbus_netagent.claims.operations import Operation
from nicbus_netagent.claims.seams import PodNetns
from nicbus_netagent.device.plan import Plan
from nicbus_netagent.device.steps import StepFailed, step
from nicbus_netagent.journal.records import ClaimRecord, DeviceRecord, PodInterface

log = logging.getLogger(__name__)

ROLLBACKS = Counter("nicbus_rollbacks_total", "Attaches that failed and were undone.")
DURATION = Histogram(
    "nicbus_attach_duration_seconds",
    "Time from the request to attach a pod's devices until they are ready.",
    buckets=(*DRANET_BUCKETS, 30, 120),
)


async def attach(agent: Agent, request: Attach, operation: Operation) -> Attachments:
    sandbox, uids = request.sandbox, list(dict.fromkeys(claim.uid for claim in request.claims))
    store, asked_at = agent.store, time.monotonic()
    with context.about(pod=sandbox.pod, claim=",".join(map(str, request.claims))):
        async with agent.sandbox_locks.hold(sandbox.id), agent.claim_locks.hold(*uids):
            operation.start_only_if_wanted()
            pod = find_netns(agent.namespaces, sandbox)
            _check_free(agent, sandbox, uids)
            if request.rules and store.in_sandbox(sandbox.id):
                await agent.firewalls.set_rules(pod, request.rules, ())
            if outside := [uid for uid in uids if not _is_in(store[uid], sandbox)]:
                await _attach_all(agent, pod, outside, request.rules)
            for uid in uids:
                agent.monitor.start(uid)
            for uid in uids:
                if uid not in outside:
                    await agent.monitor.refresh(uid)
            waits = [agent.monitor.link_wait_over(uid) for uid in uids if store[uid].awaiting_link]
        if waits:
            message = (
                "the devices are in the pod, and wait for their carrier, RDMA port or `verify`"
            )
            operation.report_wait(message, Obstacle(link_not_ready=True))
            for wait_over in waits:
                await wait_over.wait()
        if not all(_is_in(store.get(uid), sandbox) for uid in uids):
            raise Refused(Code.UNAVAILABLE, "the sandbox was stopped while its devices went in")
        if outside:
            DURATION.observe(time.monotonic() - asked_at)
        return Attachments(tuple(agent.attachment(store[uid]) for uid in uids))


async def detach(agent: Agent, request: Detach, operation: Operation) -> Attachments:
    """This is done even if its caller has gone, as the runtime does not send a Stop twice."""
    sandbox, store = request.sandbox, agent.store
    with context.about(pod=sandbox.pod):
        async with (
            agent.sandbox_locks.hold(sandbox.id),
            agent.claim_locks.hold(*(uids := store.in_sandbox(sandbox.id))),
        ):
            still_in = [uid for uid in store.in_sandbox(sandbox.id) if uid in uids]
            restored = [await restore.restore_claim(agent, uid) for uid in still_in]
    return Attachments(tuple(map(agent.attachment, restored)))


def _is_in(record: ClaimRecord | None, sandbox: Sandbox) -> bool:
    return bool(record and record.attached and record.sandbox and record.sandbox.id == sandbox.id)


def _check_free(agent: Agent, sandbox: Sandbox, uids: Sequence[str]) -> None:
    records = {uid: agent.store.get(uid) for uid in uids}
    _refuse_unprepared(
        [uid for uid, record in records.items() if not record or not record.prepared]
    )
    for record in filter(None, records.values()):
        other = record.sandbox if record.attached and record.sandbox else sandbox
        if other.pod.uid != sandbox.pod.uid and agent.is_alive(record):
            raise Refused(
                Code.UNAVAILABLE,
                f"claim {record.claim} is in use by pod {other.pod}, and serves one pod at a time. "
                "This pod starts when that one ends; to give each pod devices of its own, use a "
                "ResourceClaimTemplate",
                obstacle=Obstacle(sandbox=other),
            )


def _refuse_unprepared(uids: Sequence[str]) -> None:
    if uids:
        obstacle = Obstacle(claim_uids=tuple(uids))
        raise Refused(Code.NOT_PREPARED, "the pod's claims are not prepared", obstacle=obstacle)


async def _attach_all(
    agent: Agent, pod: PodNetns, uids: Sequence[str], rules: PodRules | None
) -> None:
    try:
        records = [await _freshly_recorded(agent, uid) for uid in uids]
        while (layout := await asyncio.to_thread(_lay_out, agent, pod, records)) is None:
            records = [await survey.again(agent, record) for record in records]
        _refuse_unprepared([record.claim.uid for record in records if _lacks_a_lease(record)])
        await _move_in(agent, pod, records, *layout, rules)
    except Exception as error:
        if isinstance(error, Refused) and error.code == Code.NOT_PREPARED:
            raise
        _drop_leases(agent, uids)
        if isinstance(error, StepFailed):
            find_netns(agent.namespaces, pod.sandbox)  # A namespace that has gone is the cause.
            raise Refused(Code.FAILED, str(error), reason=_reason_for(error)) from None
        raise
    log.info("attached %s", ", ".join(device.name for device in _devices(records)))


def _lay_out(
    agent: Agent, pod: PodNetns, records: Sequence[ClaimRecord]
) -> tuple[list[PodInterface], list[Plan | None]] | None:
    """Each device's interface and plan, or None where a snapshot is outdated. Blocks."""
    devices = _devices(records)
    interfaces = agent.mover.choose_interfaces(pod, devices)
    return None if interfaces is None else (interfaces, agent.mover.plan(devices))


def _reason_for(failure: StepFailed) -> Reason:
    if isinstance(failure, PolicyFailed):
        return Reason.POLICY_FAILED
    return Reason.RDMA_ATTACH_FAILED if failure.rdma else Reason.ATTACH_FAILED


def _lacks_a_lease(record: ClaimRecord) -> bool:
    return any(device.lacks_a_lease for device in record.devices)


async def _freshly_recorded(agent: Agent, uid: str) -> ClaimRecord:
    record = await restore.require_restored(agent, uid)
    return record if await survey.is_current(agent, record) else await survey.again(agent, record)


async def _move_in(
    agent: Agent,
    pod: PodNetns,
    records: list[ClaimRecord],
    interfaces: list[PodInterface],
    plans: list[Plan | None],
    rules: PodRules | None,
) -> None:
    store = agent.store
    records = [
        replace(
            agent.firewalls.entering(pod, record, rules), sandbox=pod.sandbox, netns_inode=pod.inode
        )
        for record in _placed(records, interfaces)
    ]

    def move(before_up: Callable[[], None]) -> list[ClaimRecord]:
        with step("pin the pod's network namespace"):
            agent.namespaces.pin(pod)
        arrived = agent.mover.attach(pod, _devices(records), plans, before_up)
        return [
            replace(record, attached=True, awaiting_link=agent.monitor.must_wait(record))
            for record in _placed(records, arrived)
        ]

    try:
        await store.transition(*records, required=True)
        by_name = {interface.name: plan for interface, plan in zip(interfaces, plans, strict=True)}
        async with agent.firewalls.attaching(pod, by_name, rules) as before_up:
            await store.transition(*await asyncio.to_thread(move, before_up), required=True)
    except Exception:
        ROLLBACKS.inc()
        for record in records:
            await restore.restore_claim(agent, record.claim.uid)
        raise


def _drop_leases(agent: Agent, uids: Sequence[str]) -> None:
    """The lease may be the cause, and another pod may need it. The next prepare asks again."""
    for record in (agent.store[uid] for uid in uids):
        if not record.attached and any(device.lease for device in record.devices):
            agent.store.transition(replace(record, prepared=False), required=False)
            with context.within(math.inf):
                spawn(reconcile.finish(agent, record.claim.uid), "releasing leases")


def _devices(records: Sequence[ClaimRecord]) -> list[DeviceRecord]:
    return [device for record in records for device in record.devices]


def _placed(
    records: Sequence[ClaimRecord], interfaces: Sequence[PodInterface]
) -> Iterator[ClaimRecord]:
    remaining = iter(interfaces)
    for record in records:
        devices = tuple(
            replace(device, needs_restore=True, interface=next(remaining))
            for device in record.devices
        )
        yield replace(record, devices=devices)
