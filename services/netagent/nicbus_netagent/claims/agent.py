"""What the work on claims shares."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from nicbus.bus import subjects
from nicbus.bus.client import Bus
from nicbus.failures import Failures
from nicbus.messages import Attachment, Unhealthy
from nicbus.reasons import Reason
from nicbus.settings import Settings
from nicbus.tasks import KeyedLocks, PriorityGate, spawn
from nicbus_netagent.claims import status
from nicbus_netagent.claims.ledger import Ledger
from nicbus_netagent.device.plan import Plan
from nicbus_netagent.discovery import Discovery
from nicbus_netagent.pins import Pins
from nicbus_netagent.records import ClaimRecord, DeviceRecord


@dataclass
class Agent:
    settings: Settings
    bus: Bus
    failures: Failures
    ledger: Ledger
    pins: Pins
    discovery: Discovery
    # Where several are held they are taken in this order.
    sandbox_locks: KeyedLocks = field(default_factory=KeyedLocks)
    claim_locks: KeyedLocks = field(default_factory=KeyedLocks)
    device_locks: KeyedLocks = field(default_factory=KeyedLocks)
    # By claim uid: the tasks that run for as long as it is attached.
    tending: dict[str, list[asyncio.Task[None]]] = field(default_factory=dict)
    # By claim uid: plans made ahead of attach, and the devices that they were made from.
    plans: dict[str, tuple[tuple[DeviceRecord, ...], list[Plan | None]]] = field(
        default_factory=dict
    )
    # By device name.
    unhealthy: dict[str, Unhealthy] = field(default_factory=dict)
    held: set[str] = field(default_factory=set)
    readers: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(2))
    # Set when a restore has failed.
    retry: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def gate(self) -> PriorityGate:
        """Attach takes it."""
        return self.discovery.gate

    @contextlib.asynccontextmanager
    async def unhurried(self) -> AsyncIterator[None]:
        """Around reading the kernel for a pod that is yet to come. When many come at once, an
        attach would else queue behind them all for a thread, the GIL and the kernel's lock."""
        async with self.readers:
            await self.gate.wait()
            yield

    def attachment(self, record: ClaimRecord) -> Attachment:
        return status.attachment(record, self.unhealthy)

    def tell_plugin(self, record: ClaimRecord) -> None:
        spawn(self.bus.publish(subjects.ATTACHMENT, self.attachment(record)), "attachment")

    def warn(self, reason: Reason, record: ClaimRecord, message: str) -> None:
        """An Event on the claim's pod, or on the claim where that pod is gone or unknown."""
        if record.sandbox:
            self.failures.on_pod(reason, record.sandbox.pod, message)
        if not record.sandbox or record.released:
            self.failures.on_claim(reason, record.claim, message)

    def update_holds(self) -> None:
        """A claimed device stays published as it was, wherever it is."""
        claimed = {d.name: d.device for _, d in self.ledger.present() if d.mode != "child"}
        for name in self.held - claimed.keys():
            self.discovery.release(name)
        for name in claimed.keys() - self.held:
            self.discovery.hold(claimed[name])
        self.held = set(claimed)
