"""A veth whose other end is a port of the node's bridge."""

import errno
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from nicbus.bus.messages import Unhealthy
from nicbus.config.faults import Fault
from nicbus.config.sections.rates import lowest
from nicbus_netagent.device.kinds import bridge_port
from nicbus_netagent.device.kinds.child import Child
from nicbus_netagent.device.outcome import Repair, Restored
from nicbus_netagent.device.plan import Plan
from nicbus_netagent.device.steps import step
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.kernel import bridges, links, made_links, qdiscs, sysctls
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.wire.port import Port

_EMPTY_BRIDGE_MTU = 1500


class Bridge(Child):
    link_kind = "veth"
    has_own_mac = True
    has_rdma = False
    outlives_parent = True

    def faults(self, record: DeviceRecord) -> Iterator[Fault]:
        yield from super().faults(record)
        bridge, vlan_id = record.link, record.allocation.config.interface.vlan_id
        if bridge.kind != "bridge":
            remedy = f"{bridge.name} is not a Linux bridge: select one, or use Macvlan"
            yield Fault("interface.type", "Bridge", remedy)
        elif vlan_id and not bridges.filters_vlans(bridge):
            remedy = f"{bridge.name} ignores VLANs: set its vlan_filtering to 1 on the node"
            yield Fault("interface.vlan.id", vlan_id, remedy)

    def create(self, host: Namespace, pod: Namespace, record: DeviceRecord) -> None:
        assert record.interface is not None
        peer = Link(index=record.interface.index, name=record.interface.name, mac=record.mac)
        port = _add_port(host, record, made_links.port_name(record.mark), peer, pod.fd)
        if (options := record.allocation.config.interface.bridge) and options.hairpin:
            bridges.set_hairpin(host.route, port.index)
        if bits_per_s := bridge_port.ingress_bps(record):
            qdiscs.limit_egress(host.route, port, bits_per_s)

    def is_child_of(self, host: Namespace, link: Link, record: DeviceRecord) -> bool:
        port = links.get(host.route, made_links.port_name(record.mark))
        return bool(link.parent_is_elsewhere and port and link.parent == port.index)

    def made_on_host(self, record: DeviceRecord) -> list[str]:
        return [made_links.port_name(record.mark)]

    def repair_on_host(
        self, host: Namespace, child: Link, parent: Link, record: DeviceRecord
    ) -> Repair:
        port = links.get(host.route, child.parent)
        if port is None or (port.kind, port.parent) != ("veth", child.index):
            # It is in another namespace, unless both ends have just been deleted.
            return Repair(why_remake="its port has left the node")
        done = tuple(bridge_port.repair(host.route, port, parent, record))
        if record.allocation.config.interface.vlan_id and not bridges.filters_vlans(parent):
            message = f"{parent.name} ignores VLANs: set its vlan_filtering to 1 on the node"
            #: @fault VLANIgnored (No): The config has a VLAN, and the bridge's `vlan_filtering` is
            #: off.
            return Repair(done, Unhealthy("VLANIgnored", message))
        return Repair(done)

    def lower_index(self, child: Link, record: DeviceRecord) -> int:
        return record.link.index

    def find_in_pod(self, pod: Namespace, record: DeviceRecord) -> Link | None:
        link = super().find_in_pod(pod, record)
        return link if link and link.parent_is_elsewhere else None

    def needs_waking(self, record: DeviceRecord) -> bool:
        """The bridge's own link is on no port's VLAN, and with no ports it can't send."""
        return True

    def wake(self, host: Namespace, record: DeviceRecord) -> None:
        port_name, name = made_links.probe_names(record.mark)
        _add_port(host, record, port_name, Link(index=0, name=name), None)
        sysctls.keep_host_off(name)
        links.set_up(host.route, _existing(host, name).index, True)

    def probe_link(self, host: Namespace, record: DeviceRecord) -> Link | None:
        return links.get(host.route, made_links.probe_names(record.mark)[1])

    def asking_port(self, port: Port, record: DeviceRecord) -> Port:
        """Spanning tree blocks a bridge's new port for 30 s, so the bridge itself asks."""
        bridge = record.link
        if bridges.runs_stp(bridge) and not record.allocation.config.interface.vlan_id:
            return Port(port.ns, bridge.index, bridge.mac)
        return port

    def plan(self, record: DeviceRecord, plan: Plan) -> Plan:
        plan, bridge = super().plan(record, plan), record.allocation.config.interface.bridge
        return plan._replace(
            egress_bps=lowest(plan.egress_bps, bridge.egress_rate if bridge else 0)
        )

    def restore(
        self, host: Namespace, pod: Namespace | None, record: DeviceRecord, sysfs: Path
    ) -> Restored:
        if record.snapshot.link is None:
            return super().restore(host, pod, record, sysfs)
        with step("read its bridge"):
            mtu_before = _mtu_with_own_port(host, record)
        restored = super().restore(host, pod, record, sysfs)
        with step("keep its bridge's MTU"):
            bridge = links.get(host.route, record.link.index)
            mtu = bridge and mtu_to_put_back(record, mtu_before, bridge.mtu)
            if bridge and mtu and not links.dump(host.route, master=bridge.index):
                links.change(host.route, bridge.index, mtu=mtu)
        return restored

    def leave_host(self, host: Namespace, record: DeviceRecord) -> None:
        for name in _port_names(record):
            _delete(host, name)


def mtu_to_put_back(record: DeviceRecord, mtu_before: int | None, mtu_now: int) -> int:
    """The MTU to give a bridge that has lost its last port, or 0 to leave it alone.

    The kernel resets such a bridge's MTU, unless it was set by hand. `mtu_before` is None if the
    port had gone already, as after a crash, and then only the snapshot says what the MTU was.
    """
    wanted = mtu_before or record.link.mtu
    return wanted if mtu_now == _EMPTY_BRIDGE_MTU != wanted else 0


def _port_names(record: DeviceRecord) -> list[str]:
    return [made_links.port_name(record.mark), made_links.probe_names(record.mark)[0]]


def _mtu_with_own_port(host: Namespace, record: DeviceRecord) -> int | None:
    """The bridge's MTU, if a port of this record still keeps the kernel from resetting it."""
    bridge = links.get(host.route, record.link.index)
    ports = filter(None, (links.get(host.route, name) for name in _port_names(record)))
    return bridge.mtu if bridge and any(port.master == bridge.index for port in ports) else None


def _existing(host: Namespace, which: int | str) -> Link:
    if (link := links.get(host.route, which)) is None:
        raise OSError(errno.ENODEV, "the bridge, or the veth into it, has gone")
    return link


def _delete(host: Namespace, name: str) -> None:
    try:
        links.delete(host.route, _existing(host, name).index)
    except OSError as error:
        if error.errno != errno.ENODEV:  # A namespace that ends takes both ends along.
            raise


def _add_port(
    host: Namespace, record: DeviceRecord, name: str, peer: Link, netns_fd: int | None
) -> Link:
    route, bridge = host.route, _existing(host, record.link.index)
    if bridge.mac.strip("0:") and not links.dump(route, master=bridge.index):
        links.change(route, bridge.index, mac=bridge.mac)  # Else it would take the port's.
    # A bridge takes its ports' lowest MAC and MTU, so this port's are never the lowest.
    mac = bytes.fromhex(f"feff{record.mark[:8]}").hex(":")
    wanted = Link(index=0, name=name, mac=mac, mtu=bridge.mtu)
    links.create_veth(route, replace(peer, mtu=bridge.mtu), wanted, netns_fd)
    port = _existing(host, name)
    sysctls.write(name, "ipv6/conf/disable_ipv6", 1)
    links.change(route, port.index, master=bridge.index)
    if vlan_id := record.allocation.config.interface.vlan_id:
        bridges.set_access_vlan(route, bridge, port.index, vlan_id)
    links.set_up(route, port.index, True)
    return port
