"""What a pod needs from nicbus, as read from its claims."""

from collections.abc import Iterable
from typing import NamedTuple

from nicbus import DRIVER
from nicbus.bus.claim_messages import Allocation, Condition, DeviceStatus
from nicbus.bus.messages import Message, Ref
from nicbus.kube.claims import Claim, Result
from nicbus.kube.objects import ref_of


class Grant(NamedTuple):
    """What tells one allocation result from another."""

    request: str
    pool: str
    device: str
    share_id: str


def grants(results: Iterable[Result | Allocation | DeviceStatus]) -> tuple[Grant, ...]:
    granted = (Grant(item.request, item.pool, item.device, item.share_id) for item in results)
    return tuple(sorted(granted))


def spaces(allocations: Iterable[Allocation]) -> tuple[tuple[Grant, str], ...]:
    """A journal of release 0.1 knows no network."""
    known = (allocation for allocation in allocations if allocation.device_class)
    return tuple((grants([item])[0], item.config.network or "") for item in known)


def not_ready(granted: Iterable[Grant], reason: str, message: str) -> tuple[DeviceStatus, ...]:
    conditions = (Condition(type="Ready", ok=False, reason=str(reason), message=message),)
    return tuple(DeviceStatus(**grant._asdict(), conditions=conditions) for grant in granted)


class Need(Message, frozen=True):
    claim: Ref
    to_attach: tuple[Grant, ...] = ()
    to_watch: tuple[Grant, ...] = ()  # Admin access: only their health is reported.
    outlives_pod: bool = False  # The claim stays allocated for a group of pods.


def need_of(claim: Claim) -> Need | None:
    """None for a claim with none of this driver's devices."""
    if not (results := claim.results()):
        return None
    watched = grants(result for result in results if result.admin_access)
    return Need(ref_of(claim), grants(claim.to_attach()), watched, claim.is_reserved_for_group)


def excludes_others(allocations: Iterable[Allocation]) -> bool:
    """Whether netagent may keep another claim waiting for their address, MAC or VLAN."""
    for allocation in allocations:
        link = allocation.config.interface
        is_shared = allocation.share_id or f"{DRIVER}/pfName" in (allocation.attributes or {})
        if is_shared and (link.addresses or link.hardware_addr or link.type == "VLAN"):
            return True
    return False
