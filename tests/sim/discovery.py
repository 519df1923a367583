"""Reads the kernel model's links into the product's own names and inventory view."""

import asyncio

from nicbus.base import context
from nicbus.base.tasks import spawn
from nicbus.bus import subjects
from nicbus.bus.messages import Device, Inventory
from nicbus_netagent.discovery import attributes, names
from nicbus_netagent.discovery.describe import Reading
from nicbus_netagent.discovery.kept_names import KeptNames
from nicbus_netagent.discovery.view import View
from tests.sim.kernel.links import NO_CARRIER
from tests.sim.kernel.mover import read_link
from tests.sim.scenario import BRIDGE, SHARED

GATHER_S = 0.005


def _is_selected(link_name):
    """By --share."""
    return link_name.startswith((SHARED, BRIDGE))


class Discovery:
    """netagent's `Devices`, and its inventory on the bus."""

    def __init__(self, node, process, bus, on_health, on_host_change):
        self._node, self._host, self._process, self._bus = node, node.kernel.host, process, bus
        self._on_host_change = on_host_change
        self._view = view = View(node.settings, self._publish_soon, on_health)
        self.hold, self.hold_parent, self.observe = view.hold, view.hold_parent, view.observe
        self.is_set_down, self.annotations = view.is_set_down, view.annotations
        self.set_failed_check = view.set_failed_check
        self._names_note = f"shared links of {node.kernel.boot_id}"
        self._kept = KeptNames(node.disk.notes.get(self._names_note, ()))
        self._epoch, self._serial, self._published = context.new_id(), 0, None
        self._wanted, self._will_read, self._will_publish = {}, False, False
        self._is_live, self._events_read = False, 0

    def start(self):
        self._host.followers.append((self._process, self._read_soon))
        self._events_read = len(self._node.kernel.parent_events)
        self._read()
        self._view.go_live()
        self._is_live = True
        self._bus.serve(subjects.GET_INVENTORY, self._answer)
        self._bus.on_connect(self._publish)
        self._publish()

    # Reading the host

    def _scan(self):
        """What each of the host's links is now, by its device's name."""
        self._kept.set_claimed(self._view.in_use())
        for shared in self._kept.saved:
            if shared.index and shared.index not in self._host.links:
                self._kept.link_gone(shared.index)
        readings = [(link, read_link(link)) for link in self._host.links.values()]
        kept_names = {link: self._kept.name_of(reading) for link, reading in readings}
        scanned = {}
        for link, reading in readings:
            is_taken = link.name in kept_names.values()
            name = kept_names[link] or (names.of_index(link.index) if is_taken else link.name)
            selected_as = self._kept.selected_as(reading) or link.name * _is_selected(link.name)
            self._kept.note(reading, name, selected_as)
            scanned[name] = self._describe(link, name, selected_as)
        self._node.disk.notes[self._names_note] = self._kept.saved
        return scanned

    def _describe(self, link, name, selected_as):
        now, is_bridge = self._node.clock.now, link.nic.is_bridge
        use, why_not = "share" if selected_as else "move", ""
        if now < link.nic.used_until:
            use, why_not = "none", "the node uses it"
        elif is_bridge and not selected_as:
            use, why_not = "none", "the kernel does not move a bridge"
        device = Device(
            name=name,
            attributes={
                attributes.TYPE: "bridge" if is_bridge else "device",
                "dra.net/ifName": link.name,
                "dra.net/encapsulation": "ether",
                "dra.net/mtu": link.mtu,
                "dra.net/state": "up" if link.is_up else "down",
            },
            use=use,
            why_not=why_not,
            unhealthy=NO_CARRIER if link.is_up and not link.has_carrier(now) else None,
            if_name=link.name,
            if_index=link.index,
            mac=link.nic.mac,
        )
        return Reading(device, is_down=not link.is_up, selected_as=selected_as)

    def _read_soon(self, _a_link_went=False):
        if not self._will_read:
            self._will_read = True
            self._process.call_later(GATHER_S, self._read)

    def _read(self):
        known, scanned = self._view.on_host, self._scan()
        changes = {
            name: scanned.get(name)
            for name in (*known, *self._wanted, *scanned)
            if name in self._wanted or scanned.get(name) != known.get(name)
        }
        self._wanted, self._will_read = {}, False
        if changes:
            self._view.apply(changes)
        self._report_host_changes(set(changes), scanned)
        return scanned

    def _report_host_changes(self, changed, scanned):
        events, mtus = self._node.kernel.parent_events, {}
        names_by_index = {found.device.if_index: name for name, found in scanned.items()}
        for index, mtu in events[self._events_read :]:
            if name := names_by_index.get(index):
                changed.add(name)
                if mtu:
                    mtus.setdefault(name, set()).add(mtu)
        self._events_read = len(events)
        if self._view.parents and changed:
            self._on_host_change(changed, mtus)

    # The inventory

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
        self._node.promises.changes.inventory_published(self._published)
        inventory = Inventory(self._epoch, self._serial, self._published)
        spawn(self._bus.publish(subjects.INVENTORY, inventory), "inventory")

    async def _answer(self, _ask):
        return Inventory(self._epoch, self._serial, self._view.devices())

    # What the claim logic asks

    async def lookup_all(self, device_names):
        await asyncio.sleep(0.0005)
        on_host = {name: found.device for name, found in self._read().items()}
        return [self._view.renamed(name) or on_host.get(name) for name in device_names]

    def last_seen(self, name):
        return found.device if (found := self._view.on_host.get(name)) else None

    def release(self, name):
        if self._view.release(name):
            self._wanted[name] = None
            self._read_soon()

    def owner_of(self, address_or_mac):
        for link in self._host.links.values():
            addresses = (cidr.partition("/")[0] for cidr in link.addresses)
            if address_or_mac in (link.nic.mac, *addresses):
                return link.name
        return None

    def is_movable(self, link_name):
        return not self._host.named(link_name).nic.is_parent
