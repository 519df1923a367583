"""Attach and detach: all of a pod's devices go in, or none."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Iterator, Sequence

from msgspec.structs import replace
from prometheus_client import Counter

from nicbus import context
from nicbus.messages import Attach, Attachments, Code, Detach, Obstacle, Refused, Sandbox
from nicbus.reasons import Reason
from nicbus_netagent import pins
from nicbus_netagent.claims import homing, survey, tending
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.claims.jobs import Job
from nicbus_netagent.device import attach as device_attach
from nicbus_netagent.device import health, plan
from nicbus_netagent.device.steps import StepFailed, step
from nicbus_netagent.kernel import links
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.records import ClaimRecord, DeviceRecord, PodInterface

log = logging.getLogger(__name__)

ROLLBACKS = Counter("nicbus_rollbacks_total", "Attaches that failed and were undone.")

# A snapshot older than this is taken again, so that what returns is what left.
SNAPSHOT_LIFE_S = 5.0


async def attach(agent: Agent, request: Attach, job: Job) -> Attachments:
    sandbox, uids = request.sandbox, list(dict.fromkeys(claim.uid for claim in request.claims))
    with context.about(pod=sandbox.pod, claim=",".join(map(str, request.claims))):
        async with agent.sandbox_locks.hold(sandbox.id), agent.claim_locks.hold(*uids):
            job.start_only_if_wanted()
            with agent.gate.closed(), open_sandbox(sandbox) as pod, Namespace() as host:
                records = await _gather(agent, sandbox, uids)
                lacks = await _move_in(agent, sandbox, host, pod, records) if records else {}
        if lacks:
            await _wait_until_ready(agent, sandbox, [record.claim.uid for record in records])
        for uid in uids:
            if not _is_in(agent.ledger.get(uid), sandbox):
                raise Refused(Code.UNAVAILABLE, "the sandbox was stopped while its devices went in")
            tending.start(agent, uid)
        return Attachments(tuple(agent.attachment(agent.ledger[uid]) for uid in uids))


async def detach(agent: Agent, request: Detach, job: Job) -> Attachments:
    """Always done, though its caller has gone: the runtime does not send a Stop twice."""
    home = []
    with context.about(pod=request.sandbox.pod):
        async with agent.sandbox_locks.hold(request.sandbox.id):
            uids = [record.claim.uid for record in agent.ledger.in_sandbox(request.sandbox.id)]
            async with agent.claim_locks.hold(*uids):
                for record in agent.ledger.in_sandbox(request.sandbox.id):
                    home.append(await homing.bring_home(agent, record.claim.uid))
    return Attachments(tuple(map(agent.attachment, home)))


@contextlib.contextmanager
def open_sandbox(sandbox: Sandbox) -> Iterator[Namespace]:
    inode = pins.netns_inode(sandbox.netns)
    if not sandbox.netns or inode == pins.netns_inode("/proc/self/ns/net"):
        message = "a pod on the host's network can't be given a device: remove hostNetwork"
        raise Refused(Code.INVALID, message)
    if not inode:
        raise Refused(
            Code.UNAVAILABLE,
            f"the pod's network namespace {sandbox.netns} has gone, or netagent can't see it: "
            "its folder must be mounted with HostToContainer propagation",
        )
    with Namespace(sandbox.netns) as pod:
        yield pod


def _is_in(record: ClaimRecord | None, sandbox: Sandbox) -> bool:
    return bool(record and record.attached and record.sandbox and record.sandbox.id == sandbox.id)


def _check_free(agent: Agent, sandbox: Sandbox, uids: Sequence[str]) -> None:
    records = {uid: agent.ledger.get(uid) for uid in uids}
    _refuse_unprepared(
        [uid for uid, record in records.items() if not record or not record.prepared]
    )
    for record in filter(None, records.values()):
        other = record.sandbox.pod if record.attached and record.sandbox else sandbox.pod
        if other.uid != sandbox.pod.uid and pins.is_alive(record):
            raise Refused(
                Code.UNAVAILABLE,
                f"claim {record.claim} is in use by pod {other}, and serves one pod at a time. "
                "This pod starts when that one ends; to give each pod devices of its own, use a "
                "ResourceClaimTemplate",
            )


def _refuse_unprepared(uids: Sequence[str]) -> None:
    if uids:
        obstacle = Obstacle(claim_uids=tuple(uids))
        raise Refused(Code.NOT_PREPARED, "the pod's claims are not prepared", obstacle=obstacle)


def _is_fresh(agent: Agent, device: DeviceRecord) -> bool:
    saved = device.snapshot
    is_young = not saved.guessed and 0 <= time.time() - saved.taken_at < SNAPSHOT_LIFE_S
    # Even a moment after prepare it may have an address more, or have become the node's uplink.
    return is_young and agent.discovery.last_seen(device.name) == device.device


def _has_moved(host: Namespace, device: DeviceRecord) -> bool:
    """It may have come home from an earlier sandbox under another index."""
    if (saved := device.snapshot.link) is None:
        return False
    link = links.get(host.route, saved.index)
    return link is None or link.name != saved.name


async def _gather(agent: Agent, sandbox: Sandbox, uids: Sequence[str]) -> list[ClaimRecord]:
    """The claims that are not yet in the sandbox, with their devices home and freshly recorded."""
    _check_free(agent, sandbox, uids)
    records = []
    for uid in uids:
        if _is_in(agent.ledger[uid], sandbox):
            continue
        record = await homing.insist_on_home(agent, uid)
        is_fresh = all(_is_fresh(agent, device) for device in record.devices)
        records.append(record if is_fresh else await survey.again(agent, record))
    return records


async def _choose_places(
    agent: Agent, host: Namespace, pod: Namespace, records: list[ClaimRecord]
) -> tuple[list[ClaimRecord], list[PodInterface]]:
    """The records too, as one whose link is not where it was is taken again."""

    def choose() -> list[PodInterface] | None:
        devices = [device for record in records for device in record.devices]
        with step("read the pod's interfaces"):
            if any(_has_moved(host, device) for device in devices):
                return None
            return device_attach.choose_places(host, pod, devices)

    while (places := await asyncio.to_thread(choose)) is None:
        records = [await survey.again(agent, record) for record in records]
    _refuse_unprepared([r.claim.uid for r in records if any(d.lacks_a_lease for d in r.devices)])
    return records, places


def _plans(agent: Agent, record: ClaimRecord) -> list[plan.Plan | None]:
    made_from, plans = agent.plans.pop(record.claim.uid, (None, []))
    return plans if made_from is record.devices else plan.make_all(record.devices)


def _placed(
    records: Sequence[ClaimRecord], places: Sequence[PodInterface]
) -> Iterator[ClaimRecord]:
    remaining = iter(places)
    for record in records:
        devices = tuple(
            replace(one, needs_restore=True, interface=next(remaining)) for one in record.devices
        )
        yield replace(record, devices=devices)


async def _move_in(
    agent: Agent, sandbox: Sandbox, host: Namespace, pod: Namespace, records: list[ClaimRecord]
) -> dict[str, str]:
    """Returns what each device that is not ready yet still lacks."""

    def move() -> tuple[list[ClaimRecord], dict[str, str]]:
        devices = [device for record in records for device in record.devices]
        with step("pin the pod's network namespace"):
            agent.pins.pin(sandbox.id, pod)
        places = device_attach.attach(host, pod, devices, plans, agent.settings.sysfs_root)
        moved = list(_placed(records, places))
        return moved, {name: why for one in moved for name, why in _lacking(pod, one).items()}

    begun = False
    try:
        records, places = await _choose_places(agent, host, pod, records)
        plans = [one for record in records for one in _plans(agent, record)]
        begun = True
        records = [
            agent.ledger.save(replace(record, sandbox=sandbox, netns_inode=pod.inode))
            for record in _placed(records, places)
        ]
        moved, lacks = await asyncio.to_thread(move)
        for record in moved:
            agent.ledger.save(replace(record, attached=True))
    except Exception as error:
        if begun:
            ROLLBACKS.inc()
            for record in records:
                await homing.bring_home(agent, record.claim.uid)
        if isinstance(error, StepFailed):
            reason = Reason.RDMA_ATTACH_FAILED if error.rdma else Reason.ATTACH_FAILED
            raise Refused(Code.FAILED, str(error), reason=reason) from None
        raise
    log.info("attached %s", ", ".join(device.name for r in records for device in r.devices))
    return lacks


def _lacking(pod: Namespace, record: ClaimRecord) -> dict[str, str]:
    with step("read the pod's devices"):
        return {one.name: why for one in record.devices if (why := health.not_ready(pod, one))}


async def _wait_until_ready(agent: Agent, sandbox: Sandbox, uids: Sequence[str]) -> None:
    """Without a carrier or a GID at its start, NCCL falls back to TCP and says nothing."""

    def look(record: ClaimRecord) -> dict[str, str]:
        with agent.pins.opened(record) as pod, contextlib.suppress(StepFailed):
            return _lacking(pod, record) if pod else {}
        return {}

    limit_s = agent.settings.link_ready_timeout
    deadline, pause_s = time.monotonic() + limit_s, 0.002
    for uid in uids:
        while (record := agent.ledger.get(uid)) and _is_in(record, sandbox):
            if not (lacks := await asyncio.to_thread(look, record)):
                break
            if time.monotonic() > deadline:
                text = "; ".join(f"device {name}: {why}" for name, why in lacks.items())
                message = f"the pod starts, though {limit_s:g} s after the move {text}"
                agent.warn(Reason.NOT_READY, record, message)
                break
            await asyncio.sleep(pause_s)
            pause_s = min(pause_s * 2, 0.1)
