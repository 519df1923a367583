"""The node's kernel: which link is in which namespace, and what moves or deletes one."""

import itertools

from tests.sim.kernel.links import Link, Netns, Nic, Settings
from tests.sim.scenario import BRIDGE, SHARED

EVENT_S = 0.002  # Until a listener hears of a change.


def _mac(node, number):
    return f"02:00:00:{node.position:02x}:00:{number:02x}"


def _nic(node, position):
    """Every third is down on the node."""
    is_up, number = position % 3 != 2, position + 1
    addresses = (f"198.51.{100 + node.position}.{number}/24",) if is_up else ()
    return Nic(f"nic{position}", _mac(node, number), Settings(1500, is_up, addresses))


class Kernel:
    def __init__(self, node):
        self.world, self.node, self.clock = node.world, node, node.clock
        self._numbers, self.boot_id = itertools.count(2), "boot-1"
        self.host = Netns(1, "/proc/1/ns/net")
        self.by_path, self.pins = {}, {}  # Pods' namespaces. Pins are by sandbox id.
        self.made = {}  # The NIC on which the host has a VLAN or a port, by its user's mark.
        self.parent_events = []  # A parent's index, and its new MTU or 0 for a change to a port.
        own_address = Settings(1500, True, (f"{node.address}/24",))
        nics = [
            *(_nic(node, position) for position in range(node.world.scenario.nics)),
            Nic(SHARED, _mac(node, 200), own_address, is_parent=True),
            Nic(BRIDGE, _mac(node, 199), Settings(1500, True), is_parent=True, is_bridge=True),
        ]
        self.nics = {nic.name: nic for nic in nics}  # By the name that each began with.
        self.refusing_attach_until = self.refusing_restore_until = self.lacking_files_until = 0.0
        self.refusing_rules_until = 0.0
        for nic in nics:
            self.plug(nic)

    # Events

    def changed(self, netns, *, a_link_went=False):
        for process, callback in netns.followers:
            process.post(self.clock.now + EVENT_S, callback, a_link_went)

    def nic_changed(self, nic):
        """An event wherever the NIC shows. A veth hears nothing of its bridge."""
        for netns in {link.netns: None for link in self.links_of(nic) if not link.is_veth}:
            self.changed(netns)

    def mtu_changed(self, link):
        self.parent_events.append((link.index, link.mtu))

    def port_changed(self, bridge):
        if bridge.link:
            self.parent_events.append((bridge.link.index, 0))
            self.changed(self.host)

    def changed_later(self, nic, at):
        self.world.process.call_at(at, self.nic_changed, nic)

    # Links

    def pod_links(self):
        namespaces = {**self.by_path, **{netns.path: netns for netns in self.pins.values()}}
        return [link for netns in namespaces.values() for link in netns.links.values()]

    def links_of(self, nic):
        return [link for link in (*self.host.links.values(), *self.pod_links()) if link.nic is nic]

    def children_of(self, parent):
        return [link for link in self.pod_links() if link.parent is parent]

    def put(self, link, netns):
        """With no namespace, the link is deleted."""
        if before := link.netns:
            del before.links[link.index]
            before.rules.pop(link, None)
            self.changed(before, a_link_went=True)
        link.netns = netns
        if netns:
            netns.links[link.index] = link
            self.changed(netns)

    def set_up(self, link):
        now, nic = self.clock.now, link.nic
        link.is_up, link.carrier_at = True, now
        if now < nic.slow_until:
            link.carrier_at += nic.carrier_s
            self.changed_later(nic, link.carrier_at)
        self.changed(link.netns)

    def free_name(self, name):
        names = (name, f"{name}-r1", f"{name}-r2")
        return next(candidate for candidate in names if not self.host.named(candidate))

    # The runtime's work

    def make_netns(self, sandbox_id):
        netns = Netns(next(self._numbers), f"/run/netns/{sandbox_id}")
        self.by_path[netns.path] = netns
        return netns

    def drop_netns(self, netns):
        netns.is_mounted = False
        self.by_path.pop(netns.path, None)
        self.collect(netns)

    def collect(self, netns):
        """A namespace that nothing keeps alive ends, and takes its links with it."""
        if not netns.is_mounted and netns not in self.pins.values():
            for link in list(netns.links.values()):
                if not link.is_child:
                    self.node.promises.restores.destroyed(link)
                self.put(link, None)

    # Faults

    def plug(self, nic):
        if nic.link is None:
            nic.link = Link(nic, self.free_name(nic.name), next(self._numbers))
            nic.name, nic.link.settings, nic.on_host = nic.link.name, nic.at_boot, nic.at_boot
            nic.plugged_at = self.clock.now
            self.put(nic.link, self.host)

    def unplug(self, nic):
        """Macvlans and VLANs go with their parent. A bridge's ports stay, with no master."""
        for link in self.links_of(nic):
            if link.netns is not self.host and not (link.is_veth and link.parent is not nic.link):
                self.node.promises.starts.link_vanished(link)
                link.netns.lost[nic.name] = self.clock.now
            if link.is_veth:
                link.serves, link.is_delivered = None, False
            else:
                self.put(link, None)
        nic.link, nic.vanished_at = None, self.clock.now
        if not nic.is_bridge:
            self.made = {mark: lower for mark, lower in self.made.items() if lower is not nic}

    def take_name(self, nic):
        """A link that is not offered takes the name of a NIC that is in a pod."""
        if nic.link and nic.link.netns is not self.host and not self.host.named(nic.name):
            other = Nic(nic.name, _mac(self.node, next(self._numbers) % 50 + 201), Settings())
            other.used_until = float("inf")
            self.plug(other)

    def reboot(self):
        self.boot_id = f"boot-{next(self._numbers)}"
        for netns in (*self.by_path.values(), *self.pins.values()):
            netns.is_mounted, netns.links = False, {}
        self.by_path, self.pins, self.made = {}, {}, {}
        own = self.nics.values()
        others = {index: link for index, link in self.host.links.items() if link.nic not in own}
        self.host.links, self.host.followers = others, []
        for nic in own:
            if nic.link:
                nic.link = None
                self.plug(nic)
