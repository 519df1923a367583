"""netagent's calls that put a device in a pod, and bring it back."""

import itertools
import time

from msgspec.structs import replace

from nicbus_netagent.claims.seams import Outcome
from nicbus_netagent.device import fit, kinds
from nicbus_netagent.device.kinds import bridge
from nicbus_netagent.device.steps import StepFailed
from nicbus_netagent.journal.records import DeviceRecord, PodInterface, Snapshot
from nicbus_netagent.kernel import links
from tests.sim.kernel.access import Access, find_in_pod, planned_addresses, to_cidr, to_message
from tests.sim.kernel.links import Link
from tests.sim.kernel.network import wire_of

MOVE_S = 0.017
FIRST_POD_INDEX = 1000
DISABLE_IPV6 = "ipv6/conf/disable_ipv6"


def read_link(link):
    """As netlink shows it to the product."""
    return links.Link(
        index=link.index,
        name=link.name,
        type=links.ARPHRD_ETHER,
        kind="bridge" if link.nic.is_bridge else "",
        flags=links.IFF_UP * link.is_up,
        mac=link.nic.mac,
        permanent_mac="" if link.nic.is_bridge else link.nic.mac,
        mtu=link.mtu,
        min_mtu=68,
        max_mtu=9216,
    )


def _snapshot(link, mode):
    return Snapshot(
        time.time(),
        read_link(link),
        addresses=tuple(map(to_message, link.addresses)) if mode == "move" else (),
        sysctls={DISABLE_IPV6: str(int(link.lacks_ipv6))},
    )


class Mover(Access):
    def examine(self, claim_uid, found, away):
        self.step(0.004)
        examined = []
        for allocation, device in found:
            if (link := self.host.links.get(device.if_index)) is None:
                raise StepFailed(f"can't read device {device.name}: No such device")
            mode = fit.mode_of(allocation, device)
            snapshot = _snapshot(link, mode)
            mac = fit.mac_for(claim_uid, allocation, mode, snapshot.link)
            mark = fit.mark_for(claim_uid, allocation)
            record = DeviceRecord(allocation, mode, device, snapshot, mac, mark=mark)
            examined.append((record, list(fit.faults(record, None))))
        return examined

    def recognise(self, pod, claim_uid, wanted):
        """No model leaves a device in a pod that the journal does not know."""
        self.step(0.002)
        self.require_netns(pod)
        return [None for _ in wanted]

    def plan(self, devices):
        return list(map(planned_addresses, devices))

    def choose_interfaces(self, pod, devices, kept=()):
        self.step(0.001)
        netns, chosen = self.require_netns(pod), []
        taken = {*netns.links, *(interface.index for interface in kept)}
        free = (index for index in itertools.count(FIRST_POD_INDEX) if index not in taken)
        for device in devices:
            link = self.host.links.get(device.link.index)
            if link is None or link.name != device.link.name:
                return None
            index = next(free)
            chosen.append(PodInterface(f"net{index - FIRST_POD_INDEX}", index))
        return chosen

    def attach(self, pod, devices, plans, before_up):
        netns = self.require_netns(pod)
        for device in devices:
            self.step(0.001 if device.mode == "child" else MOVE_S)
            self._put_in(netns, device)
        before_up()
        for device, addresses in zip(devices, plans, strict=True):
            self._configure(netns, device, addresses)
        return [
            replace(device.interface, mac=device.mac, ips=addresses)
            for device, addresses in zip(devices, plans, strict=True)
        ]

    def _put_in(self, netns, device):
        kernel, place = self.kernel, device.interface
        link = self.host.links.get(device.link.index)
        if link is None or place.index in netns.links:
            raise StepFailed(f"device {device.name}: can't move it: No such device")
        if device.mode == "child":
            link = self._make_child(link, device)
        else:
            self.promises.restores.leaves_host(link)
            kernel.put(link, None)
            link.name, link.index, link.is_up, link.addresses = place.name, place.index, False, ()
        link.moved_at = self.clock.now
        self.node.note("kernel", "puts", device.name, "in", netns.sandbox.id)
        kernel.put(link, netns)
        kernel.collect(netns)

    def _make_child(self, parent, device):
        config = device.allocation.config.interface
        child = Link(parent.nic, device.interface.name, device.interface.index, parent=parent)
        child.mtu = parent.mtu
        child.full_mtu = config.mtu or parent.mtu
        if config.type == "VLAN":
            child.vlan_id = config.vlan_id
            self.world.addresses.takes_vlan(self.node, child, device)
        elif kinds.of(device).needs_waking(device):
            self.kernel.made[device.mark] = parent.nic
        return child

    def _configure(self, netns, device, addresses):
        config = device.allocation.config.interface
        self.step(0.001)
        link = self._require_in_pod(netns, device)
        link.mtu, link.addresses, link.bond = config.mtu or link.mtu, addresses, config.bond
        link.wire, link.mac = wire_of(device), device.mac
        link.network = device.allocation.network
        link.made_for = device.name, device.allocation.share_id
        self.world.addresses.require_probed(link, device)
        self.world.addresses.configured(link)
        self.step(0.001)
        if self.clock.now < self.kernel.refusing_attach_until:
            raise StepFailed(f"device {device.name}: can't set it up: Input/output error")
        if device.lease and device.lease.routes:
            raise StepFailed(f"device {device.name}: can't add a route: Invalid gateway")
        self.kernel.set_up(self._require_in_pod(netns, device))
        self.world.rules.check(link, "when its link came up")
        if not link.is_child or link.parent is link.nic.link:
            link.serves = link.made_for

    @staticmethod
    def _require_in_pod(netns, device):
        if (link := find_in_pod(netns, device)) is None:
            raise StepFailed(f"device {device.name}: can't set it up: No such device")
        return link

    def restore(self, pod, device):
        self.step(0.001)
        if self.clock.now < self.kernel.refusing_restore_until:
            self.promises.reports.restore_failed()
            raise StepFailed("can't bring it back to the node: Input/output error")
        bridge_mtu = self._bridge_mtu_with_own_port(pod, device)
        if find_in_pod(pod and self.open_netns(pod), device):
            self.step(MOVE_S)
        if link := find_in_pod(pod and self.open_netns(pod), device):
            self.node.note("kernel", "takes", device.name, "from", pod.sandbox.id)
            self._take_out(link, device)
        if device.mode != "child":
            return self._put_settings_back(device)
        if device.mark in self.kernel.made:
            self.step(MOVE_S)
            self.kernel.made.pop(device.mark, None)
        self._keep_bridge_mtu(device, bridge_mtu)
        return Outcome()

    def _bridge_mtu_with_own_port(self, pod, device):
        """None where the device has no port on a bridge, for its pod or for a probe."""
        parent = self.host.links.get(device.link.index)
        child = find_in_pod(pod and self.open_netns(pod), device)
        has_port = child.is_on_bridge if child else device.mark in self.kernel.made
        return parent.mtu if parent and parent.nic.is_bridge and has_port else None

    def _keep_bridge_mtu(self, device, mtu_before):
        """The kernel itself keeps this bridge's MTU, which is the default or was set by hand."""
        parent = self.host.links.get(device.link.index)
        if not (parent and parent.nic.is_bridge) or parent.nic in self.kernel.made.values():
            return
        if mtu := bridge.mtu_to_put_back(device, mtu_before, parent.mtu):
            self.promises.changes.bridge_mtu_put_back(parent, mtu, mtu_before)
            parent.mtu = mtu

    def _take_out(self, link, device):
        self.promises.restores.leaves_pod(link)
        self.kernel.put(link, None)
        if not link.is_child:
            link.nic.name = link.name = self.kernel.free_name(device.link.name)
            link.index, link.is_up, link.addresses = device.link.index, False, ()
            link.serves, link.is_delivered = None, False
            self.kernel.put(link, self.host)

    def _put_settings_back(self, device):
        self.step(0.003)
        if (link := self.find_on_host(device)) is None:
            return Outcome(lost=True)
        saved = device.snapshot
        link.mtu, link.addresses = saved.link.mtu, tuple(map(to_cidr, saved.addresses))
        link.lacks_ipv6 = saved.sysctls.get(DISABLE_IPV6) == "1"
        if saved.link.up and not link.is_up:
            self.kernel.set_up(link)
        link.is_up = saved.link.up
        self.kernel.changed(self.host)
        self.step()
        if link.name == device.link.name:
            return Outcome()
        self.promises.reports.came_back_renamed(link)
        return Outcome(renamed_to=link.name)
