"""Prepare: everything slow or likely to fail, done before the runtime's short deadline starts."""

import asyncio
import logging

from msgspec.structs import replace

from nicbus import context
from nicbus.messages import Allocation, Code, Empty, Obstacle, Prepare, Refused
from nicbus_netagent import pins
from nicbus_netagent.claims import adopting, homing, readying, survey, wiring
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.claims.jobs import Job
from nicbus_netagent.device import health
from nicbus_netagent.records import ClaimRecord, DeviceRecord
from nicbus_netagent.wire import dhcp, foreign_macvlans, probe
from nicbus_netagent.wire.port import Port

log = logging.getLogger(__name__)

DHCP_TIMEOUT_S = 20.0


async def prepare(agent: Agent, request: Prepare, job: Job) -> Empty:
    uid = request.claim.uid
    with context.about(claim=request.claim):
        async with agent.claim_locks.hold(uid):
            job.start_only_if_wanted()
            record = agent.ledger.get_or_new(request.claim)
            if record.attached and pins.is_alive(record) and _same_devices(record, request):
                await _check_attached(agent, record)
                return Empty()
            if record.attached or record.half_done:
                record = await homing.insist_on_home(agent, uid)
            async with agent.device_locks.hold(*(one.device for one in request.devices)):
                sandbox = request.running_in
                if sandbox and await adopting.adopt(agent, record, request, sandbox):
                    return Empty()
                asking = await _record_devices(agent, record, request)
            if asking:
                await _ask_the_wire(agent, uid, asking)
            readying.start(agent, uid)
            log.info("prepared %s", ", ".join(one.device for one in request.devices))
    return Empty()


def _same_devices(record: ClaimRecord, request: Prepare) -> bool:
    had = {(one.name, one.allocation.share_id) for one in record.devices}
    return had == {(one.device, one.share_id) for one in request.devices}


async def _check_attached(agent: Agent, record: ClaimRecord) -> None:
    """A journal entry is no proof that the device is there."""

    def look() -> list[Refused]:
        with agent.pins.opened(record) as pod:
            faults = {one.name: pod and health.fault(pod, one) for one in record.devices}
        return [
            Refused(Code.UNAVAILABLE, f"device {name} is unhealthy: {fault.message}")
            for name, fault in faults.items()
            if fault
        ]

    survey.refuse_with(await asyncio.to_thread(look))


async def _record_devices(agent: Agent, record: ClaimRecord, request: Prepare) -> list[int]:
    """Returns the positions of the devices that still need something from their wire."""
    outline = not any(map(_needs_whole_snapshot, request.devices))
    async with agent.unhurried():
        devices = await survey.survey(agent, record, request.devices, healthy=True, outline=outline)
    probed = record.prepared and tuple(one.allocation for one in record.devices) == request.devices
    asking = [
        position
        for position, one in enumerate(devices)
        if one.lacks_a_lease or (one.has_link and not probed and _to_probe(one.allocation))
    ]
    boot_id = agent.ledger.boot_id
    agent.ledger.save(
        replace(record, boot_id=boot_id, devices=devices, prepared=not asking, released=False)
    )
    agent.update_holds()
    return asking


def _needs_whole_snapshot(allocation: Allocation) -> bool:
    """To check ethtool settings against, or to restore a link that was woken to use its wire."""
    config = allocation.config
    return bool(config.ethtool or config.interface.dhcp or _to_probe(allocation))


def _to_probe(allocation: Allocation) -> list[str]:
    """IPAM's addresses, and IPv6 ones, whose DAD is skipped at attach.

    A fixed IPv4 address is probed only on request, as cloud networks answer for every address.
    """
    config = allocation.config
    asked = config.ipam.conflict_detection if config.ipam else None
    if asked is False:
        return []
    every = asked or (config.ipam and config.ipam.ranges)
    return [cidr.partition("/")[0] for cidr in config.interface.addresses if every or ":" in cidr]


def _siblings_with(
    agent: Agent, uid: str, device: DeviceRecord, addresses: list[str]
) -> dict[str, str]:
    """A parent's own children don't hear a probe that it sends, so the journal answers for them."""
    return {
        ip: other.mac
        for record, other in agent.ledger.present()
        if other.name == device.name
        and record.claim.uid != uid
        and (record.prepared or other.needs_restore)
        for cidr in other.allocation.config.interface.addresses
        if (ip := cidr.partition("/")[0]) in addresses
    }


async def _ask_the_wire(agent: Agent, uid: str, positions: list[int]) -> None:
    async def ask(device: DeviceRecord, port: Port) -> dhcp.Lease | None:
        if device.lacks_a_lease:
            allocation = device.allocation
            client_id = f"{uid}/{allocation.share_id or allocation.device}"
            return await dhcp.acquire(port, client_id, DHCP_TIMEOUT_S)
        addresses = _to_probe(device.allocation)
        owners = _siblings_with(agent, uid, device, addresses)
        ours = {other.mac for _, other in agent.ledger.present()}
        owners |= await asyncio.to_thread(foreign_macvlans.find_owners, port, addresses, ours)
        if owners := owners or await probe.find_owners(port, addresses):
            taken = ", ".join(f"{ip} is in use by {mac}" for ip, mac in owners.items())
            message = f"{taken} on its network: use another address, or free that one"
            raise Refused(Code.ADDRESS_IN_USE, message, obstacle=Obstacle(addresses=tuple(owners)))
        return None

    answers = await wiring.on_the_wire(agent, uid, positions, ask)
    record = agent.ledger[uid]
    for position, answer in zip(positions, answers, strict=True):
        if isinstance(answer, dhcp.Lease):
            record = record.with_devices([position], lease=answer)
    refusals = [answer for answer in answers if isinstance(answer, Refused)]
    agent.ledger.save(replace(record, prepared=not refusals))
    survey.refuse_with(refusals)
