"""Which MTU a child should have, once its parent's has changed. Nothing here touches the kernel.

The kernel lowers a macvlan or a VLAN with its parent and never raises it again, gives an ipvlan
whatever its parent has, and leaves a veth larger than its bridge. An MTU that the parent never had
is the workload's choice.
"""

# A parent's MTU that is lowered and raised again while netagent is down looks like the workload's
# choice too, so the child keeps the smaller MTU.

from collections.abc import Collection

from nicbus.bus.messages import Unhealthy
from nicbus_netagent.journal.records import DeviceRecord

IPV6_LEAST_MTU = 1280  # The kernel drops the IPv6 addresses of a link that goes below it.


def given(record: DeviceRecord) -> int:
    """The MTU with which the pod got the child."""
    return record.allocation.config.interface.mtu or record.link.mtu


def wanted(
    record: DeviceRecord, child_mtu: int, lower_mtu: int, parent_mtus: Collection[int]
) -> int:
    """`lower_mtu` is the present MTU of the link under the child.

    `parent_mtus` has each MTU that the parent may have passed on since the last comparison.
    """
    best = min(given(record), lower_mtu)
    is_too_large = lower_mtu < child_mtu <= given(record)
    was_asked_for = record.allocation.config.interface.mtu is not None
    has_followed_parent = child_mtu in parent_mtus and (child_mtu < best or was_asked_for)
    return best if is_too_large or has_followed_parent else child_mtu


def held(record: DeviceRecord, child_mtu: int, lower_mtu: int) -> int:
    """The MTU at which the link under the child holds it down, or 0 if it does not."""
    return child_mtu if child_mtu == lower_mtu < given(record) else 0


def ipv6_addresses(record: DeviceRecord) -> set[str]:
    return {cidr for cidr in record.interface.ips if ":" in cidr} if record.interface else set()


def fault(record: DeviceRecord, lower_name: str, lower_mtu: int) -> Unhealthy | None:
    """The fault of a child that can't have what its config asks for."""
    needed = record.allocation.config.interface.mtu or 0
    if ipv6_addresses(record):
        needed = max(needed, IPV6_LEAST_MTU)
    if lower_mtu >= needed:
        return None
    message = f"{lower_name} has MTU {lower_mtu} on the node, and the pod needs {needed}: raise it"
    #: @fault MTUTooSmall (No): The parent's MTU is below `interface.mtu`, or below 1280 for a child
    #: with an IPv6 address.
    return Unhealthy("MTUTooSmall", message)
