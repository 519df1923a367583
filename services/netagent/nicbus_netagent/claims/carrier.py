"""Which dead links hold a pod back. A link is dead without carrier, an RDMA port or a GID."""

from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from nicbus.bus.messages import Allocation, Unhealthy
from nicbus_netagent.journal.records import DeviceRecord

WAY_OUT = (
    "A pod starts only on a working link, unless its config has interface.requireCarrier: false"
)

_DEAD_LINK_REASONS = ("NoCarrier", "RDMAPortDown")


def is_required(allocation: Allocation) -> bool:
    return allocation.config.interface.require_carrier is not False


def is_dead(fault: Unhealthy) -> bool:
    return fault.reason in _DEAD_LINK_REASONS


def bonds(allocations: Iterable[Allocation]) -> set[str]:
    """The names of the pod's bonds that these devices are ports of."""
    return {bond.name for allocation in allocations if (bond := allocation.config.interface.bond)}


def is_port_of(allocation: Allocation, bond_names: Collection[str]) -> bool:
    return not bonds([allocation]).isdisjoint(bond_names)


def blocking(
    allocations: Sequence[Allocation], faults: Sequence[Unhealthy | None]
) -> list[Unhealthy | None]:
    """Each device's fault, or None where its pod may start anyway. A bond needs one port."""
    pairs = list(zip(allocations, faults, strict=False))
    live_bonds = bonds(allocation for allocation, fault in pairs if not fault)
    return [
        None
        if fault and is_dead(fault) and (is_port_of(wanted, live_bonds) or not is_required(wanted))
        else fault
        for wanted, fault in pairs
    ]


def on_live_port(device: DeviceRecord, claimed: Iterable[DeviceRecord]) -> DeviceRecord:
    """The record with which to ask the device's network from the host, for a lease or an owner.

    A bond's first port has its addresses. If that port is dead, a port that is up asks for it.
    """
    own_bond = bonds([device.allocation])
    for port in claimed if device.device.unhealthy else ():
        if is_port_of(port.allocation, own_bond) and port.link.up and not port.device.unhealthy:
            snapshot = replace(device.snapshot, link=port.link)
            return replace(device, device=port.device, snapshot=snapshot)
    return device
