"""Address probes that began before their claim's prepare, and that the prepare can join."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Sequence

from nicbus.base.tasks import spawn
from nicbus.bus.claim_messages import Allocation
from nicbus.bus.messages import Device
from nicbus_netagent.device import fit, kinds
from nicbus_netagent.journal.records import DeviceRecord, Snapshot
from nicbus_netagent.kernel import links
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.wire import probe
from nicbus_netagent.wire.port import Port

LIFE_S = 2.0  # From its start. A prepare that comes later asks again.
MOST_ADDRESSES = 64  # In all early probes. A crowded pool's guesses must not flood its network.


class _Probe:
    def __init__(self) -> None:
        self.sender: tuple[int, str] | None = None  # The link's index, and the MAC that asks.
        self.looks_free = False
        self.is_past_first_answers = asyncio.Event()
        self.has_passed = False
        self.has_ended = asyncio.Event()

    def on_silence(self) -> None:
        self.looks_free = True
        self.is_past_first_answers.set()


class EarlyProbes:
    def __init__(self) -> None:
        self._probes: dict[tuple[str, str], _Probe] = {}  # By a device's `mark` and an address.

    def begin(
        self, claim_uid: str, allocation: Allocation, device: Device, ips: Sequence[str]
    ) -> None:
        if len(self._probes) + len(ips) > MOST_ADDRESSES:
            return
        early, mark = _Probe(), fit.mark_for(claim_uid, allocation)
        self._probes.update(((mark, ip), early) for ip in ips)
        asyncio.get_running_loop().call_later(LIFE_S, self._forget, early)
        spawn(_run(early, claim_uid, allocation, device, ips), "early probe")

    @property
    def macs(self) -> set[str]:
        """A parent lists these beside its children's, for as long as they listen."""
        return {early.sender[1] for early in self._probes.values() if early.sender}

    async def find_free(
        self, port: Port, device: DeviceRecord, ips: Sequence[str], on_silence: Callable[[], object]
    ) -> bool:
        """Whether early probes from this port pass all the addresses. Each counts only once."""
        taken = [self._probes.pop((device.mark, ip), None) for ip in ips]
        probes = [early for early in taken if early]
        # A link that was woken may be on another VLAN than it was.
        if not ips or len(probes) < len(ips) or kinds.of(device).needs_waking(device):
            return False
        for early in probes:
            await early.is_past_first_answers.wait()
            if not early.looks_free or early.sender != (port.index, port.mac):
                return False
        if not all(early.has_ended.is_set() for early in probes):
            on_silence()
        for early in probes:
            await early.has_ended.wait()
        return all(early.has_passed for early in probes)

    def _forget(self, early: _Probe) -> None:
        self._probes = {key: other for key, other in self._probes.items() if other is not early}


async def _run(
    early: _Probe, claim_uid: str, allocation: Allocation, device: Device, ips: Sequence[str]
) -> None:
    try:
        with contextlib.suppress(OSError), Namespace() as host:  # Prepare will meet it too.
            if port := await asyncio.to_thread(_port, host, claim_uid, allocation, device):
                early.sender = port.index, port.mac
                early.has_passed = not await probe.find_owners(port, ips, early.on_silence)
    finally:
        early.is_past_first_answers.set()
        early.has_ended.set()


def _port(host: Namespace, claim_uid: str, allocation: Allocation, device: Device) -> Port | None:
    """Where prepare will ask, unless the link is dead or must be woken first. Blocks."""
    link = links.get(host.route, device.if_index)
    if link is None or not link.carrier:
        return None
    mode = fit.mode_of(allocation, device)
    mac = fit.mac_for(claim_uid, allocation, mode, link)
    record = DeviceRecord(allocation, mode, device, Snapshot(time.time(), link), mac)
    kind = kinds.of(record)
    if not kind.has_link or kind.needs_waking(record):
        return None
    return kind.asking_port(Port(host, link.index, mac, had_carrier=True), record)
