"""What all work on claims shares: the store, the locks, the seams, and the ways to report."""

from msgspec.structs import replace

from nicbus.base.reasons import Reason
from nicbus.base.tasks import KeyedLocks, spawn
from nicbus.bus import claim_subjects
from nicbus.bus.claim_messages import Attachment
from nicbus.service.service import Service
from nicbus_netagent.claims import netns, status
from nicbus_netagent.claims.firewalls import Firewalls
from nicbus_netagent.claims.restorer import Restorer
from nicbus_netagent.claims.seams import Devices, Kernel, Monitoring, Storage
from nicbus_netagent.claims.store import ClaimStore
from nicbus_netagent.journal.records import ClaimRecord


class Agent:
    monitor: Monitoring  # ClaimServer sets it, as a monitor is itself built on an Agent.

    def __init__(
        self, service: Service, journal: Storage, kernel: Kernel, discovery: Devices
    ) -> None:
        self.settings, self.bus, self.failures = service.settings, service.bus, service.failures
        self.namespaces, self.mover, self.probes, filters = kernel
        self.discovery = discovery
        self.store = ClaimStore(journal, self.namespaces.boot_id)
        self.restorer = Restorer(self.mover)
        self.firewalls = Firewalls(self.store, filters, self.failures)
        # Where several locks are needed they are taken in this order.
        self.sandbox_locks = KeyedLocks()
        self.claim_locks = KeyedLocks()
        self.device_locks = KeyedLocks()

    def is_alive(self, record: ClaimRecord) -> bool:
        return netns.is_alive(self.namespaces, record)

    def is_complete(self, record: ClaimRecord) -> bool:
        """Whether the claim's attach is on disk and waits for no link."""
        return self.monitor.is_watching(record.claim.uid) and not record.awaiting_link

    def attachment(self, record: ClaimRecord) -> Attachment:
        """The claim as the plugin sees it. A device stays missing until its return is on disk."""
        settled = self.store.settled(record.claim.uid)
        stays_attached = settled and settled.attached and record.attached
        if settled and stays_attached and any(device.is_missing for device in settled.devices):
            record = settled
        positions = range(len(record.devices))
        health = [self.monitor.health_of(record, position) for position in positions]
        return status.attachment(record, health)

    def publish_attachment(self, record: ClaimRecord) -> None:
        """The plugin takes an attachment with a sandbox as leave to start containers, so nothing
        is sent for an attach that is not complete."""
        if not record.attached or self.is_complete(record):
            spawn(
                self.bus.publish(claim_subjects.ATTACHMENT, self.attachment(record)), "attachment"
            )

    def publish_conditions(self, record: ClaimRecord) -> None:
        """Update the claim's status, even while its pod still waits for a link."""
        if self.is_complete(record):
            self.publish_attachment(record)
        else:
            waiting = replace(self.attachment(record), sandbox=None)
            spawn(self.bus.publish(claim_subjects.ATTACHMENT, waiting), "attachment")

    def emit_event(self, reason: Reason, record: ClaimRecord, message: str) -> None:
        """Raise an Event on the claim's pod, and on the claim if that pod is gone or unknown."""
        if record.sandbox:
            self.failures.on_pod(reason, record.sandbox.pod, message)
        if not record.sandbox or record.released:
            self.failures.on_claim(reason, record.claim, message)
