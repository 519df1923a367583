"""Starts the slow steps of a claim's first attempt side by side: its reads, and its probe.

A first attempt will probably run to its end. Each step is still awaited and checked in its turn.
"""

from collections.abc import Iterable, Sequence

from nicbus.bus import claim_subjects
from nicbus.bus.claim_messages import Allocation, ProbeEarly
from nicbus.bus.client import Bus
from nicbus.bus.messages import Ref
from nicbus.kube.lock_store import LockStore
from nicbus_plugin.ipam.lock_reading import LockReading
from nicbus_plugin.resolve.classes import Classes
from nicbus_plugin.resolve.completion import Draft


class EarlySteps:
    def __init__(self, bus: Bus, claim: Ref, *, is_first_attempt: bool) -> None:
        self._bus, self._claim, self._is_first_attempt = bus, claim, is_first_attempt

    def read(
        self, drafts: Sequence[Draft], classes: Classes, locks: LockReading, store: LockStore
    ) -> None:
        if not self._is_first_attempt:
            return
        if any(map(_needs_classes, drafts)):
            classes.list_ahead()
        if not all(draft.selected.allows_duplicates for draft in drafts):
            locks.read_ahead(store)

    async def probe(self, device: Allocation, addresses: Iterable[str]) -> None:
        """Nothing is sent where the probe is off, or must wait for the pod's MAC or VLAN."""
        config, ips = device.config, tuple(cidr.partition("/")[0] for cidr in addresses)
        if config.ipam and (config.ipam.conflict_detection is False or config.ipam.sticky):
            return
        must_wait = config.interface.hardware_addr or config.interface.vlan_id or config.vf
        if self._is_first_attempt and ips and not must_wait:
            hint = ProbeEarly(self._claim, device, ips)
            await self._bus.publish(claim_subjects.PROBE_EARLY, hint)


def _needs_classes(draft: Draft) -> bool:
    """For the commonest causes: a fixed address to check, and a network to guard."""
    is_guarded = draft.selected.of_class.network and draft.config.spoof_check is not False
    return bool(draft.selected.of_claim.interface.addresses or is_guarded)
