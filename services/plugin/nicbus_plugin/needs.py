"""What a pod needs from nicbus, as read from its claims."""

from collections.abc import Iterable
from typing import NamedTuple

from nicbus.messages import Allocation, DeviceStatus, Message, Ref
from nicbus_plugin.objects import Claim, Result, ref_of


class Grant(NamedTuple):
    """What tells one allocation result from another."""

    request: str
    pool: str
    device: str
    share_id: str


def grants(results: Iterable[Result | Allocation | DeviceStatus]) -> tuple[Grant, ...]:
    return tuple(sorted(Grant(r.request, r.pool, r.device, r.share_id) for r in results))


class Need(Message, frozen=True):
    claim: Ref
    to_attach: tuple[Grant, ...] = ()
    to_watch: tuple[Grant, ...] = ()  # Admin access: only their health is told.


def need_of(claim: Claim) -> Need | None:
    """None for a claim with none of this driver's devices."""
    if not (results := claim.results()):
        return None
    watched = grants(result for result in results if result.admin_access)
    return Need(claim=ref_of(claim), to_attach=grants(claim.to_attach()), to_watch=watched)


class PodNeeds(Message, frozen=True):
    pod: Ref
    needs: tuple[Need, ...] = ()
    complete: bool = False  # All of the pod's claims have been read.

    def to_attach(self) -> list[Need]:
        return [need for need in self.needs if need.to_attach]

    def plus(self, found: Iterable[Need], *, complete: bool) -> "PodNeeds":
        """Nothing is taken away: a claim that was deleted under a pod is still in use."""
        by_name = {need.claim.name: need for need in (*self.needs, *found)}
        return PodNeeds(pod=self.pod, needs=tuple(by_name.values()), complete=complete)
