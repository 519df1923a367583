"""The operator, who changes the node's links under running pods, and a workload that meddles."""

from tests.sim.promises.judge import NEWS_S

LOW_MTU, JUMBO_MTU = 1300, 9000


class Operator:
    """A parent is changed back after a while, but for a bridge's MTU. A NIC is changed for good."""

    def __init__(self, node):
        self._world, self._node = node.world, node
        self._kernel, self._clock = node.kernel, node.clock

    def _later(self, seconds, function, *args):
        self._world.process.call_later(seconds, function, *args)

    def _changed(self, nic, **settings):
        nic.on_host = nic.on_host._replace(**settings)
        if not nic.is_parent:
            nic.at_boot = nic.on_host
        self._kernel.nic_changed(nic)
        self._node.promises.changes.expect_recovery(nic)

    def _may_change(self, nic):
        """An operator leaves alone a NIC that a claim has, as it is to come back as it was."""
        world, node = self._world, self._node
        if nic.is_parent or not nic.link:
            return bool(nic.link)
        is_claimed = world.control_plane.is_allocated(node, nic.name) or node.disk.has_nic(nic.mac)
        return nic.link.netns is self._kernel.host and not is_claimed

    # Names

    def rename(self, nic, name, seconds):
        link = nic.link
        if not self._may_change(nic) or link.name != nic.name or self._kernel.host.named(name):
            return
        if not nic.is_parent:
            nic.name = link.name = name
            self._changed(nic)
        elif self._is_known_to_netagent(nic):
            self._rename_parent(link, name)
            self._later(seconds, self._rename_parent, link, nic.name)

    def _is_known_to_netagent(self, nic):
        """Else a parent under another name is a new link to it, as it would be to anybody."""
        since = nic.plugged_at + NEWS_S
        was_seen = self._clock.now > since and not self._node.promises.changes.is_recovering()
        return was_seen or any(child.is_delivered for child in self._kernel.children_of(nic.link))

    def _rename_parent(self, link, name):
        if link is link.nic.link:
            link.name = name
            self._changed(link.nic)

    # Up and down

    def set_down(self, nic, seconds):
        """A NIC that is down is set up instead."""
        if not self._may_change(nic):
            return
        if not nic.is_parent:
            self._set_state(nic.link, is_up=not nic.link.is_up)
        elif nic.link.is_up:
            self._set_state(nic.link, is_up=False)
            self._later(seconds, lambda link=nic.link: self._set_state(link, is_up=True))

    def _set_state(self, link, *, is_up):
        if link is not link.nic.link:
            return
        if is_up:
            self._kernel.set_up(link)
        else:
            link.is_up, link.down_since = False, self._clock.now
        link.nic.harmed_at = self._clock.now
        self._changed(link.nic, is_up=is_up)

    # MTUs

    def set_mtu(self, nic, seconds):
        if not self._may_change(nic):
            return
        link = nic.link
        if nic.is_bridge or not nic.is_parent:
            self._set_mtu(link, 1500 if link.mtu == JUMBO_MTU else JUMBO_MTU)
        elif link.mtu != LOW_MTU:
            self._later(seconds, self._set_mtu, link, link.mtu)
            self._set_mtu(link, LOW_MTU)

    def _set_mtu(self, link, mtu):
        """The kernel lowers a macvlan's MTU with its parent's, and does not raise it again."""
        if link is not link.nic.link:
            return
        link.mtu = mtu
        self._kernel.mtu_changed(link)
        for child in self._kernel.children_of(link):
            if not child.is_veth and mtu < child.mtu:
                child.mtu = mtu
                self._node.promises.changes.mtu_lowered(child)
        self._changed(link.nic, mtu=mtu)

    # Children

    def detach_ports(self, bridge):
        """As a network manager does when it brings a bridge's profile up again."""
        for child in self._kernel.children_of(bridge.link) if bridge.link else ():
            child.is_on_bridge = False
        self._kernel.port_changed(bridge)
        self._node.promises.changes.expect_recovery(bridge)

    def set_child_down(self, pick, seconds):
        """By its own workload, which sets it up again."""
        running = [
            link
            for link in self._kernel.pod_links()
            if link.is_child and link.is_delivered and link.is_up
        ]
        if running:
            child = running[pick % len(running)]
            self._set_child_state(child, is_up=False)
            self._later(seconds, lambda: self._set_child_state(child, is_up=True))
            self._node.promises.changes.expect_working(child.netns.sandbox)

    def _set_child_state(self, child, *, is_up):
        child.is_up, child.is_down_by_choice = is_up, not is_up
        if child.netns:
            self._node.note(
                "workload",
                "sets its child",
                "up" if is_up else "down",
                "in",
                child.netns.sandbox.id,
            )
            self._kernel.changed(child.netns)
