"""Which dead links hold a pod back. A link is dead without carrier, an RDMA port or a GID."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from nicbus.bus.claim_messages import Allocation
from nicbus.bus.messages import Unhealthy
from nicbus_netagent.device.settings import failover_group
from nicbus_netagent.journal.records import DeviceRecord

WAY_OUT = (
    "A pod starts only on a working link, unless its config has interface.requireCarrier: false"
)

_DEAD_LINK_REASONS = ("NoCarrier", "RDMAPortDown")


def is_required(allocation: Allocation) -> bool:
    return allocation.config.interface.require_carrier is not False


def is_dead(fault: Unhealthy) -> bool:
    return fault.reason in _DEAD_LINK_REASONS


def has_stand_in(allocation: Allocation, working: Iterable[Allocation]) -> bool:
    """Whether one of the pod's working devices can carry this device's traffic."""
    group = failover_group(allocation)
    return bool(group) and group in map(failover_group, working)


def blocking(
    allocations: Sequence[Allocation], faults: Sequence[Unhealthy | None]
) -> list[Unhealthy | None]:
    """Each device's fault, or None where its pod may start anyway."""
    pairs = list(zip(allocations, faults, strict=False))
    working = [allocation for allocation, fault in pairs if not fault]

    def may_be_dead(allocation: Allocation) -> bool:
        return has_stand_in(allocation, working) or not is_required(allocation)

    return [
        None if fault and is_dead(fault) and may_be_dead(allocation) else fault
        for allocation, fault in pairs
    ]


def on_live_link(device: DeviceRecord, claimed: Iterable[DeviceRecord]) -> DeviceRecord:
    """The record with which to ask the device's network from the host, for a lease or an owner.

    If the device's link is dead, a link that stands in for it asks.
    """
    for other in claimed if device.device.unhealthy else ():
        stands_in = has_stand_in(device.allocation, [other.allocation])
        if stands_in and other.link.up and not other.device.unhealthy:
            snapshot = replace(device.snapshot, link=other.link)
            return replace(device, device=other.device, snapshot=snapshot)
    return device
