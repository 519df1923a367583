"""Reads the kernel model's links into the product's own inventory view."""

import asyncio

from nicbus.base import context
from nicbus.base.tasks import spawn
from nicbus.bus import subjects
from nicbus.bus.messages import Device, Inventory
from nicbus_netagent.discovery import attributes
from nicbus_netagent.discovery.describe import Reading
from nicbus_netagent.discovery.view import View
from nicbus_netagent.priority import AttachGate
from tests.sim.kernel.links import NO_CARRIER

GATHER_S = 0.005


class Discovery:
    """netagent's `Devices`, and its inventory on the bus."""

    def __init__(self, world, process, bus, on_health):
        self._world, self._host, self._process, self._bus = world, world.kernel.host, process, bus
        self.gate = AttachGate()
        self._view = View(world.settings, self._publish_soon, on_health)
        self._epoch, self._serial, self._published = context.new_id(), 0, None
        self._wanted, self._will_read, self._will_publish = {}, False, False
        self._is_live = False

    def start(self):
        self._host.followers.append((self._process, self._read_soon))
        self._read()
        self._view.go_live()
        self._is_live = True
        self._bus.serve(subjects.GET_INVENTORY, self._answer)
        self._bus.on_connect(self._publish)
        self._publish()

    def _describe(self, link):
        now = self._world.clock.now
        use = "none" if now < link.nic.used_until else "share" if link.nic.is_parent else "move"
        device = Device(
            name=link.name,
            attributes={attributes.TYPE: "bridge" if link.nic.is_bridge else "device"},
            use=use,
            why_not="the node uses it" * (use == "none"),
            unhealthy=NO_CARRIER if link.is_up and not link.has_carrier(now) else None,
            if_name=link.name,
            if_index=link.index,
            mac=link.nic.mac,
        )
        return Reading(device, is_down=not link.is_up)

    def _read_soon(self, _a_link_went=False):
        if not self._will_read:
            self._will_read = True
            self._process.call_later(GATHER_S, self._read)

    def _read(self):
        known = self._view.on_host
        found = dict.fromkeys([*known, *self._wanted])
        found |= {link.name: self._describe(link) for link in self._host.links.values()}
        changes = {k: one for k, one in found.items() if k in self._wanted or one != known.get(k)}
        self._wanted, self._will_read = {}, False
        if changes:
            self._view.apply(changes)

    def _publish_soon(self):
        if self._is_live and not self._will_publish:
            self._will_publish = True
            self._process.call_later(GATHER_S, self._publish_if_changed)

    def _publish_if_changed(self):
        self._will_publish = False
        if self._view.devices() != self._published:
            self._serial += 1
            self._publish()

    def _publish(self):
        self._published = self._view.devices()
        inventory = Inventory(self._epoch, self._serial, self._published)
        spawn(self._bus.publish(subjects.INVENTORY, inventory), "inventory")

    async def _answer(self, _ask):
        return Inventory(self._epoch, self._serial, self._view.devices())

    async def lookup_all(self, names):
        await asyncio.sleep(0.0005)
        if self._will_read:
            self._read()
        return [self._view.renamed(name) or self._look(name) for name in names]

    def _look(self, name):
        link = self._host.named(name)
        return link and self._describe(link).device

    def last_seen(self, name):
        return found.device if (found := self._view.on_host.get(name)) else None

    def hold(self, device):
        self._view.hold(device)

    def hold_parent(self, device):
        self._view.hold_parent(device)

    def is_set_down(self, name):
        return self._view.is_set_down(name)

    def release(self, name):
        if self._view.release(name):
            self._wanted[name] = None
            self._read_soon()

    def observe(self, name, fault):
        self._view.observe(name, fault)

    def owner_of(self, address_or_mac):
        for link in self._host.links.values():
            if address_or_mac in (link.nic.mac, *(one.partition("/")[0] for one in link.addresses)):
                return link.name
        return None

    def is_movable(self, link_name):
        return not self._host.named(link_name).nic.is_parent
