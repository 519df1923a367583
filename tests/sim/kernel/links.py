"""NICs, their links and network namespaces."""

from typing import NamedTuple

from nicbus.bus.messages import Unhealthy

NO_CARRIER = Unhealthy("NoCarrier", "it has no carrier")


class Settings(NamedTuple):
    """What a link must have again when it comes back from a pod."""

    mtu: int = 1500
    is_up: bool = False
    addresses: tuple[str, ...] = ()
    lacks_ipv6: bool = False


class Nic:
    """The hardware, or the node's bridge. Its link can vanish, and come back as a new one."""

    def __init__(self, name, mac, settings, *, is_parent=False, is_bridge=False):
        self.name, self.mac = name, mac
        self.is_parent, self.is_bridge = is_parent, is_bridge  # A parent is shared by children.
        self.at_boot = self.on_host = settings  # `on_host` follows the operator's changes.
        self.link = None
        self.plugged_at = self.vanished_at = 0.0
        self.harmed_at = 0.0  # When it was last set down or up, or failed a mistyped `verify`.
        self.slow_until = self.carrier_s = 0.0  # Until then, carrier takes so long to come.
        self.unplugged_since = self.unplugged_until = 0.0  # Its cable, or a bridge's uplink's.
        self.used_since = self.used_until = 0.0  # By the node itself.


class Link:
    def __init__(self, nic, name, index, *, parent=None):
        self.nic, self.name, self.index = nic, name, index
        self.netns, self.carrier_at, self.moved_at, self.down_since = None, 0.0, 0.0, 0.0
        self.settings = Settings()
        self.parent = parent  # The host's link that a child was made on.
        self.full_mtu = 0  # A child's, before its parent's may have lowered it.
        self.unseen_dip_at = 0.0  # When its MTU was lowered, if netagent may not have noted that.
        self.is_on_bridge = True  # A veth's other end, for as long as that bridge is there.
        self.is_down_by_choice = False  # Of its workload.
        self.vlan_id = 0  # Of a child of type VLAN.
        # In a pod: where it leads, what its class calls that, and its address there.
        self.wire, self.network, self.mac = 0, "", ""
        self.bond = None  # The pod's bond that it is a port of.
        self.made_for = None  # In a pod: its device's name and share id.
        self.serves = None  # The same, once it is whole.
        self.is_delivered = False  # A container has been let in on it.

    @property
    def settings(self):
        return Settings(self.mtu, self.is_up, self.addresses, self.lacks_ipv6)

    @settings.setter
    def settings(self, values):
        self.mtu, self.is_up, self.addresses, self.lacks_ipv6 = values

    @property
    def is_child(self):
        return self.parent is not None

    @property
    def is_veth(self):
        """Whether it is a child whose other end is a port of the bridge."""
        return self.is_child and self.nic.is_bridge

    @property
    def is_clamped(self):
        """Whether a child's MTU has stayed low, though its parent's is back."""
        return self.is_child and self.mtu < min(self.full_mtu, self.parent.mtu)

    def has_carrier(self, now):
        """A macvlan has its parent's. A veth has carrier whatever becomes of the bridge."""
        if self.is_veth:
            return self.is_up
        is_plugged = now >= self.carrier_at and now >= self.nic.unplugged_until
        return self.is_up and is_plugged and (not self.is_child or self.parent.is_up)

    def passes_traffic(self, now):
        if self.is_veth:
            has_master = self.is_on_bridge and self.parent is self.nic.link
            return self.is_up and has_master and self.parent.has_carrier(now)
        return self.has_carrier(now)

    def is_dead_since(self, since, now):
        is_unplugged = self.nic.unplugged_since <= since and now < self.nic.unplugged_until
        is_parent_down = self.is_child and not self.parent.is_up and self.parent.down_since <= since
        return is_unplugged or is_parent_down or now < self.carrier_at


class Netns:
    def __init__(self, inode, path):
        self.inode, self.path, self.is_mounted = inode, path, True
        self.links, self.sandbox = {}, None  # Links are by index.
        self.followers = []  # The process and the callback of each listener to its events.
        self.lost = {}  # When each device vanished from it, by name.
        self.rules, self.peer_sets = {}, {}  # Its network policy. The rules are by link.
        self.rules_flushed = False  # By its workload, and not yet put back.

    @property
    def ingress(self):
        """For each link that is not open: the addresses that it admits, by port."""
        return {
            link.name: {
                ports.first: sorted(self.peer_sets.get(rule.peer_set, ()))
                for rule in rules.ingress
                for ports in rule.ports
            }
            for link, rules in self.rules.items()
            if link and link.netns is self and rules and rules.ingress is not None
        }

    def named(self, name):
        return next((link for link in self.links.values() if link.name == name), None)
