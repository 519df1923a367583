"""From what was read of a link or a function to its Device."""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

import msgspec

from nicbus.base.attributes import Attribute
from nicbus.bus.messages import Device, Unhealthy
from nicbus.settings.model import Settings
from nicbus_netagent.discovery import attributes, hardware, node_links, offers
from nicbus_netagent.discovery.pci import Function
from nicbus_netagent.discovery.rdma_devices import RdmaDevices
from nicbus_netagent.discovery.table import LinkFacts, Table, parent_of
from nicbus_netagent.discovery.uplinks import Uplinks
from nicbus_netagent.discovery.usage import Usage
from nicbus_netagent.kernel import rdma
from nicbus_netagent.kernel.links import ARPHRD_INFINIBAND, Link

Selector = Callable[[Mapping[str, Attribute]], object]

_STACKED_KINDS = ("vlan", "macvlan", "ipvlan")


class Reading(msgspec.Struct, frozen=True, gc=False):
    """A device as it is on the host. Its health is not damped."""

    device: Device
    is_down: bool = False  # Administratively.
    serves_pod: bool = False
    is_movable: bool = False  # Apart from the node's use of it, which is looked at separately.
    selected_as: str = ""  # The link's name when --share first selected it.


class Past(NamedTuple):
    """What earlier readings of a link have shown."""

    speed_mbps: int  # A link without carrier reports none.
    selected_as: str  # Its name when --share first selected it.
    unshared_as: str  # Its name when it was claimed alone. No rename makes it shared meanwhile.


def share_selector(expression: str) -> Selector:
    """Raises ValueError for a bad expression."""
    if not expression.strip():
        return lambda _: False
    from nicbus.base import cel  # Most nodes share nothing.

    try:
        return cel.compile(expression)
    except ValueError as error:
        raise ValueError(f"--share is {expression!r}: {error}") from None


class Describer:
    def __init__(
        self,
        settings: Settings,
        shares: Selector,
        table: Table,
        uplinks: Uplinks,
        rdma: RdmaDevices,
        usage: Usage,
    ) -> None:
        self._settings, self._shares, self._table, self._uplinks = settings, shares, table, uplinks
        self._rdma, self._usage = rdma, usage
        self.veto = ""  # Why nothing at all may be offered.

    def link(
        self,
        name: str,
        facts: LinkFacts,
        function: Function | None,
        vf: Function | None,
        past: Past,
    ) -> Reading:
        """`vf` carries the traffic of a synthetic link."""
        link = facts.link
        rdma_device, rdma_port = self._rdma_of(facts)
        device = self._base(name, function, rdma_device)
        device.attributes.update(attributes.of_link(facts, function))
        if link.index == self._uplinks.default_link:
            device.attributes[attributes.DEFAULT_ROUTE] = True
        if vf:
            device.attributes.update(self._attributes_of(vf))
        unusable = offers.against_any_use(facts, function, self._settings)
        selected_as = "" if unusable else self._selected_as(link, device.attributes, past)
        use, why_not = self._use(facts, function, unusable, is_selected=bool(selected_as))
        if use == "move" and (why_not := self._against_rdma(rdma_device, function, link)):
            use = "none"
        is_movable = use == "move" and not node_links.is_offered(link, self._settings)
        if use != "none" and (why_not := self._against_taking(facts, shared=use == "share")):
            use = "none"
        speed_mbps = 0
        if use == "share":
            speed_mbps = (
                hardware.speed_mbps(self._settings.sysfs_root, link.name) or past.speed_mbps
            )
        fault = None
        if link.up and not self._has_carrier(link):
            fault = Unhealthy(reason="NoCarrier", message=f"{link.name} has no carrier")
        elif link.up:
            fault = self._port_fault(rdma_device, rdma_port)
        device = msgspec.structs.replace(
            device,
            use=use,
            why_not=why_not,
            unhealthy=fault,
            # A subfunction must never be bound, or waited for, as its PF.
            pci_address=device.pci_address if facts.hardware.sf_number is None else "",
            if_name=link.name,
            if_index=link.index,
            mac=link.mac,
            speed_mbps=speed_mbps,
            ipv6_gateway=self._uplinks.ipv6_gateways.get(link.index, ""),
        )
        return Reading(
            device,
            is_down=not link.up,
            serves_pod=facts.serves_pod,
            is_movable=is_movable,
            selected_as=selected_as,
        )

    def function(self, name: str, function: Function) -> Reading:
        """Describe a function that has no link, or whose first link is away or ignored."""
        rdma_device = next(iter(function.rdma_devices), "")
        is_roce = bool(rdma_device) and self._rdma.is_ethernet(rdma_device)
        why_not = self.veto or offers.against_function(function, self._settings, is_roce=is_roce)
        why_not = why_not or self._against_rdma(rdma_device, function, None)
        device = self._base(name, function, rdma_device)
        firmware, speed_mbps = (
            self._rdma.firmware_and_speed(rdma_device) if rdma_device else ("", 0)
        )
        device.attributes.update(attributes.of_driver(function.driver, firmware, speed_mbps))
        device = msgspec.structs.replace(
            device,
            use="none" if why_not else "move",
            why_not=why_not,
            unhealthy=self._port_fault(rdma_device),
        )
        return Reading(device)

    def _against_taking(self, facts: LinkFacts, *, shared: bool) -> str:
        """The reasons that --offer-links lifts. They come last, so that its promise holds."""
        if node_links.is_offered(facts.link, self._settings):
            return ""
        if shared:
            why = node_links.against_sharing(facts)
        else:
            why = node_links.against_moving(facts) or self._usage.withheld.get(facts.link.index, "")
        return why and node_links.with_way_out(why, facts.link.name)

    def _has_carrier(self, link: Link) -> bool:
        """Pods' veths give a bridge carrier, so it is judged by its other ports, if it has any."""
        if link.kind != "bridge":
            return link.carrier
        ports = (self._table.links[index] for index in self._table.ports[link.index])
        carriers = [port.link.carrier for port in ports if not port.serves_pod]
        return not carriers or (link.carrier and any(carriers))

    def _against_rdma(self, name: str, function: Function | None, link: Link | None) -> str:
        """In exclusive mode the RDMA device must go to the pod."""
        if not (name and self._rdma.exclusive):
            return ""
        if not self._rdma.is_movable(name, function.driver if function else ""):
            return rdma.immovable(name)
        if function and (link is None or link.type == ARPHRD_INFINIBAND):
            # Moving an RDMA device destroys the IPoIB links of all its ports.
            used = self._uplinks.needed.keys() | self._usage.withheld.keys() - {link and link.index}
            for index in used.intersection(self._table.on_function[function.address]):
                return f"the node needs its link {self._table.name_of(index)}"
        return ""

    def _attributes_of(self, function: Function) -> dict[str, Attribute]:
        as_list = self._settings.feature_gates.get("DRAListTypeAttributes", False)
        return attributes.of_function(function, numa_as_list=as_list)

    def _base(self, name: str, function: Function | None, rdma_device: str) -> Device:
        of_rdma = attributes.of_rdma(rdma_device)
        if function is None:
            return Device(name=name, attributes=of_rdma, rdma_device=rdma_device)
        return Device(
            name=name,
            attributes=of_rdma | self._attributes_of(function),
            rdma_device=rdma_device,
            pci_address=function.address,
            pci_id=function.id,
            driver=function.driver,
            pf_name=function.pf_name,
            vf_index=function.vf_index,
        )

    def _selected_as(self, link: Link, described: dict[str, Attribute], past: Past) -> str:
        """The name under which --share selects the link: an earlier name, its present or none."""
        for if_name in filter(
            None, dict.fromkeys([past.selected_as, past.unshared_as or link.name])
        ):
            if self._shares(described | {"dra.net/ifName": if_name}):
                return if_name
        return ""

    def _use(
        self, facts: LinkFacts, function: Function | None, unusable: str, *, is_selected: bool
    ) -> tuple[Literal["move", "share", "none"], str]:
        if why_not := self.veto or unusable:
            return "none", why_not
        if is_selected:
            why_not = offers.against_sharing(facts, self._table)
            return "none" if why_not else "share", why_not
        why_not = self._uplinks.needed.get(facts.link.index, "")
        why_not = why_not or offers.against_moving(facts, function, self._table)
        return "none" if why_not else "move", why_not

    def _rdma_of(self, facts: LinkFacts) -> tuple[str, int]:
        """RoCE also runs over a VLAN or a macvlan, but that must not take its parent's device."""
        below = self._table.links.get(parent_of(facts.link))
        is_stacked = facts.link.kind in _STACKED_KINDS
        own = self._rdma.of_link(facts.link, facts.hardware)
        if not below or not (is_stacked or facts.link.kind == "ipoib"):
            return own
        inherited = self._rdma_of(below)
        if own[0] and own[0] != inherited[0]:
            return own
        return ("", 0) if self._rdma.exclusive else inherited

    def _port_fault(self, rdma_device: str, port: int = 0) -> Unhealthy | None:
        message = rdma_device and self._rdma.port_fault(rdma_device, port)
        return Unhealthy(reason="RDMAPortDown", message=message) if message else None
