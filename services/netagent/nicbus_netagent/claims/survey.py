"""Finding a claim's devices on the host, recording them, and checking that they can serve it."""

import asyncio
import time
from collections.abc import Sequence

from msgspec.structs import replace

from nicbus.bus.claim_messages import Allocation
from nicbus.bus.messages import Code, Device, Obstacle, Refused, Unhealthy
from nicbus_netagent.claims import carrier, clashes
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.device import kinds, planner
from nicbus_netagent.device.steps import StepFailed
from nicbus_netagent.journal.records import ClaimRecord, DeviceRecord, Snapshot

# A snapshot older than this is taken again, so that what returns is what left.
SNAPSHOT_LIFE_S = 5.0


def refuse_with(refusals: Sequence[Refused]) -> None:
    """Raise all at once, under the code that the caller must act on."""
    if refusals:
        codes = [refusal.code for refusal in refusals]
        code = next((c for c in (Code.INVALID, Code.ADDRESS_IN_USE) if c in codes), codes[0])
        addresses = tuple(ip for refusal in refusals for ip in refusal.obstacle.addresses)
        raise Refused(code, "; ".join(map(str, refusals)), obstacle=Obstacle(addresses=addresses))


async def survey(
    agent: Agent,
    record: ClaimRecord,
    allocations: Sequence[Allocation],
    *,
    healthy: bool,
) -> tuple[DeviceRecord, ...]:
    """Record the devices as they are now, or raise Refused. Changes nothing.

    `record` has what was known of them before, perhaps in an earlier boot. With `healthy`, a device
    that has a fault is refused too.
    """
    wanted, refusals = [], []
    devices = await agent.discovery.lookup_all([allocation.device for allocation in allocations])
    health = [on_host.unhealthy if on_host and healthy else None for on_host in devices]
    blocking = carrier.blocking(allocations, health)
    for allocation, on_host, fault in zip(allocations, devices, blocking, strict=True):
        if why := _unavailable(agent, record, allocation, on_host) or _unhealthy(fault):
            refusals.append(Refused(Code.UNAVAILABLE, f"device {allocation.device} {why}"))
        elif on_host:
            wanted.append((allocation, on_host))
    away = _away(agent, [allocation.device for allocation in allocations])
    try:
        examined = await asyncio.to_thread(agent.mover.examine, record.claim.uid, wanted, away)
    except StepFailed as failure:
        raise Refused(Code.UNAVAILABLE, str(failure)) from None
    for device, faults in examined:
        refusals += clashes.with_node(agent, device)
        refusals += clashes.with_siblings(agent, record, device, [other for other, _ in examined])
        if faults := faults or agent.monitor.config_faults(device):
            text = "; ".join(map(str, faults))
            refusals.append(Refused(Code.INVALID, f"device {device.name}: {text}"))
        earlier = _earlier(record, device.allocation)
        if why := _not_the_same(device, earlier) or _parent_down(device):
            refusals.append(Refused(Code.UNAVAILABLE, f"device {device.name} {why}"))
    refuse_with(refusals)
    return tuple(_carry_over(agent, record, device) for device, _ in examined)


async def again(agent: Agent, record: ClaimRecord) -> ClaimRecord:
    """The record with fresh snapshots. Raises Refused."""
    allocations = [device.allocation for device in record.devices]
    # A link that has only just been restored may have no carrier yet.
    return replace(record, devices=await survey(agent, record, allocations, healthy=False))


async def is_current(agent: Agent, record: ClaimRecord, life_s: float = SNAPSHOT_LIFE_S) -> bool:
    """Whether the snapshots are young, and the devices are still as they were recorded."""

    def is_fresh(device: DeviceRecord) -> bool:
        saved = device.snapshot
        is_young = not saved.guessed and 0 <= time.time() - saved.taken_at < life_s
        # Even a moment after prepare the link may have a new address, or have become the uplink.
        return is_young and agent.discovery.last_seen(device.name) == device.device

    if not all(map(is_fresh, record.devices)):
        return False
    # A link that is to leave the node is read again, as a new connection has no event.
    leaving = {d.name: d.device for d in record.devices if not kinds.of(d).shares_host_device}
    return not leaving or await agent.discovery.lookup_all([*leaving]) == [*leaving.values()]


def _away(agent: Agent, excluded: Sequence[str]) -> list[Snapshot]:
    """The snapshots of other links that have left the host, whose routes may need these too."""
    devices = (device for record in agent.store for device in record.devices)
    return [
        device.snapshot
        for device in devices
        if device.needs_restore and device.name not in excluded
    ]


def _earlier(record: ClaimRecord, allocation: Allocation) -> DeviceRecord | None:
    for device in record.devices:
        if (device.name, device.allocation.share_id) == (allocation.device, allocation.share_id):
            return device
    return None


def _unavailable(
    agent: Agent, record: ClaimRecord, allocation: Allocation, device: Device | None
) -> str:
    as_child = device is not None and kinds.choose(allocation, device).shares_host_device
    for other, used in agent.store.users_of(allocation.device):
        if other.claim.uid != record.claim.uid and not (
            (as_child or device is None) and kinds.of(used).shares_host_device
        ):
            state = "is being restored after" if other.released else "is still held by"
            return f"{state} claim {other.claim}; the pod starts once it is free"
    earlier = _earlier(record, allocation)
    linkless = device is not None and not device.if_index
    if device is None or (linkless and (as_child or (earlier and earlier.snapshot.link))):
        return (
            f"is not on node {agent.settings.node_name}: the pod starts once it is back. "
            "If it has gone for good, delete the pod and its claim, to be allocated another"
        )
    if device.use == "none":
        return f"can't be given to a pod: {device.why_not}"
    return ""


def _unhealthy(fault: Unhealthy | None) -> str:
    if not fault:
        return ""
    why = f"is unhealthy: {fault.message}. The pod starts once it has recovered"
    return f"{why}. {carrier.WAY_OUT}" if carrier.is_dead(fault) else why


def _identity(device: DeviceRecord) -> tuple[str, ...]:
    """What holds across a reboot, as names and indexes do not. A VF gets a new MAC at each."""
    link, facts = device.snapshot.link, device.device
    is_vf = facts.vf_index is not None or bool(facts.attributes.get("dra.net/isSriovVf"))
    mac = link.lasting_mac if link and not is_vf else ""
    return (link.kind if link else "", facts.pci_id, mac)


def _not_the_same(device: DeviceRecord, earlier: DeviceRecord | None) -> str:
    was_never_seen = earlier and kinds.of(earlier).has_link and not earlier.snapshot.link
    if earlier is None or was_never_seen:
        return ""
    now, then = _identity(device), _identity(earlier)
    if now[0] == then[0] and all(
        present == past for present, past in zip(now, then, strict=True) if present and past
    ):
        return ""
    return (
        f"is not the device that this claim had: that was {' '.join(filter(None, then))}, and "
        f"this is {' '.join(filter(None, now))}. Put that one back, or delete the pod and its claim"
    )


def _parent_down(device: DeviceRecord) -> str:
    if kinds.of(device).shares_host_device and not device.link.up:
        return f"is down on the node, so a child of it would be too: set {device.link.name} up"
    return ""


def _carry_over(agent: Agent, record: ClaimRecord, device: DeviceRecord) -> DeviceRecord:
    """The device with the DHCP lease of its earlier record, if that lease is still good."""
    earlier = _earlier(record, device.allocation)
    if earlier and earlier.lease and earlier.mac == device.mac and not earlier.lease_lost:
        # After a reboot the node may be on another network, so the server is asked again.
        is_good = record.boot_id == agent.store.boot_id and earlier.lease.expires_at > time.time()
        wants_one = device.allocation.config.interface.dhcp
        if is_good and wants_one and planner.can_use(device, earlier.lease):
            return replace(device, lease=earlier.lease)
    return device
