"""Putting a pod's port on a bridge back as nicbus made it. Each step yields what it has done."""

from collections.abc import Iterator

from nicbus.config.sections.rates import lowest
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.kernel import bridges, links, made_links, qdiscs
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netlink import Netlink


def repair(rtnl: Netlink, port: Link, bridge: Link, record: DeviceRecord) -> Iterator[str]:
    """Raises OSError."""
    name = made_links.port_name(record.mark)
    # Older kernels rename no link that is up, and a new port is on the wrong VLAN at first.
    must_be_down = port.name != name or port.master != bridge.index
    if must_be_down:
        links.set_up(rtnl, port.index, False)
    if port.name != name:
        links.change(rtnl, port.index, name=name)
        yield f"gave its port {port.name} the name {name} again"
    if port.mtu < record.link.mtu:
        links.change(rtnl, port.index, mtu=record.link.mtu)
        yield f"raised the MTU of its port {name} from {port.mtu} to {record.link.mtu}"
    if port.master != bridge.index:
        links.change(rtnl, port.index, master=bridge.index)
        yield f"put its port {name} back on {bridge.name}"
    yield from _repair_vlans(rtnl, port, bridge, record.allocation.config.interface.vlan_id)
    yield from _repair_options(rtnl, port, record)
    if must_be_down or not port.up:
        links.set_up(rtnl, port.index, True)
    if not port.up:
        yield f"set its port {name} up"


def _repair_vlans(rtnl: Netlink, port: Link, bridge: Link, vlan_id: int) -> Iterator[str]:
    """A port whose config names no VLAN only needs to be on some VLAN."""
    wanted = vlan_id or bridges.default_vlan(bridge)
    if not (wanted and (vlan_id or bridges.filters_vlans(bridge))):
        return
    vlans = bridges.port_vlans(rtnl, port.index)
    is_right = vlans == {wanted: True} if vlan_id else any(vlans.values())
    if is_right:
        return
    bridges.add_access_vlan(rtnl, port.index, wanted)
    for other in sorted(vlans.keys() - {wanted}) if vlan_id else ():
        bridges.remove_vlan(rtnl, port.index, other)
    yield f"put its port back on VLAN {wanted}"


def _repair_options(rtnl: Netlink, port: Link, record: DeviceRecord) -> Iterator[str]:
    options = record.allocation.config.interface.bridge
    if options and options.hairpin and not bridges.has_hairpin(rtnl, port.index):
        bridges.set_hairpin(rtnl, port.index)
        yield "turned hairpin on again for its port"
    if (bits_per_s := ingress_bps(record)) and not qdiscs.limits_egress(rtnl, port, bits_per_s):
        qdiscs.limit_egress(rtnl, port, bits_per_s)
        yield f"limited its port to {bits_per_s} bit/s again"


def ingress_bps(record: DeviceRecord) -> int:
    """The limit on what the port sends to the pod. 0 is none."""
    interface = record.allocation.config.interface
    return lowest(interface.ingress_rate, interface.bridge.ingress_rate if interface.bridge else 0)
