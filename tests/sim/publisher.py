"""The node's ResourceSlices. What may be in them is the product's own decision."""

import asyncio

from nicbus import DRIVER
from nicbus.bus import subjects
from nicbus.bus.messages import AskInventory, AskStatus, Refused
from nicbus_publisher.readiness import Look, Offering, Readiness, decide
from tests.sim import bus
from tests.sim.clock import Process, Signal

GRACE_S = 30
LOOK_S = 2


class Publisher:
    def __init__(self, node):
        self._world, self._node, self.process = node.world, node, None
        self._published = {}  # By name: the device's use, and whether it is tainted.
        self.offered = {}  # The use of each that the scheduler may allocate.
        self.unhealthy = {}  # The fault of each device, as netagent last gave it.
        self._changed, self._is_due = Signal(), False

    def start(self):
        self.process = Process(self._world.clock, "publisher")
        self.process.start(self._run())

    def _json(self):
        pool = {"name": self._node.name, "generation": 1, "resourceSliceCount": 1}
        devices = [{"name": name} for name in self._published]
        spec = {"driver": DRIVER, "nodeName": self._node.name, "pool": pool, "devices": devices}
        return {"metadata": {"name": self._node.name}, "spec": spec}

    def wipe(self):
        """A kubelet that starts deletes the node's slices."""
        self._write({})
        self._look_soon()

    def _look_soon(self, _inventory=None):
        self._is_due = True
        self._changed.fire()

    async def _run(self):
        node = self._node
        client = bus.Client(node.bus, self.process, "publisher")
        client.follow(subjects.INVENTORY, self._look_soon)
        readiness, devices = Readiness(GRACE_S, node.clock.now), ()
        while True:
            self._is_due, checks, no_answer = False, (), ""
            try:
                status = await client.request(subjects.status("plugin"), AskStatus(), LOOK_S)
                checks = status.checks
                inventory = await client.request(subjects.GET_INVENTORY, AskInventory(), LOOK_S)
                devices = inventory.devices
                self.unhealthy = {device.name: device.unhealthy for device in devices}
            except Refused as refusal:
                no_answer = refusal.message
            readiness.observe(Look(checks, no_answer), node.clock.now)
            if (wanted := self._wanted(readiness.phase, devices)) != self._published:
                if node.api_away_s > 0:
                    await asyncio.sleep(1)
                    continue
                self._write(wanted)
            if not self._is_due:
                await self._changed.wait(max(readiness.next_look_s, 0.2))

    def _wanted(self, phase, devices):
        wanted = {} if devices else dict(self._published)
        for device in devices:
            before = self._published.get(device.name)
            offering = decide(phase, is_published=before is not None, can_taint=True)
            if device.use != "none" and offering is not Offering.WITHHOLD:
                is_kept_tainted = offering is Offering.KEEP and before[1]
                is_tainted = device.unhealthy or offering is Offering.TAINT or is_kept_tainted
                wanted[device.name] = device.use, bool(is_tainted)
        if decide(phase, is_published=True, can_taint=True) is Offering.TAINT:
            wanted = {name: (use, True) for name, (use, _) in wanted.items()}
        return wanted

    def _write(self, published):
        before, self._published = self.offered, published
        self._world.api.stores["resourceslices"].put(self._json())
        self.offered = {
            name: use for name, (use, is_tainted) in published.items() if not is_tainted
        }
        if self.offered != before:
            self._node.note("publisher", "offers", tuple(self.offered))
            self._node.promises.offers.newly_offered(
                [name for name in self.offered if name not in before]
            )
            self._world.control_plane.schedule_soon()
