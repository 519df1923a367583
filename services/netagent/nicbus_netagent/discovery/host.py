"""Keeps up with the host, a few links at a time. It blocks, and one thread does all its work."""

import errno
import itertools
import logging
import socket
import time
from collections.abc import Collection, Mapping
from typing import TypeVar

from nicbus.bus.messages import Device
from nicbus.settings.model import Settings
from nicbus_netagent.discovery import (
    hardware,
    names,
    node_links,
    offers,
    pci,
    pod_links,
    routing,
    uppers,
)
from nicbus_netagent.discovery.describe import Describer, Past, Reading, Selector
from nicbus_netagent.discovery.events import Events, Stale
from nicbus_netagent.discovery.kept_names import KeptNames
from nicbus_netagent.discovery.node import NodeAddresses
from nicbus_netagent.discovery.ports import PortNames
from nicbus_netagent.discovery.rdma_devices import RdmaDevices
from nicbus_netagent.discovery.table import LinkFacts, Table
from nicbus_netagent.discovery.uplinks import Uplinks
from nicbus_netagent.discovery.usage import Usage
from nicbus_netagent.kernel import bpf, driver_info, links
from nicbus_netagent.kernel.netlink import KernelError
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.kernel.sysfs import link_names

log = logging.getLogger(__name__)

K = TypeVar("K")

# Each device that was read, changed or not, by name. None stands for a device that is gone.
Changes = dict[str, Reading | None]

# How many links and functions one step reads: the most that a lookup waits behind.
_BATCH, _RESCAN_BATCH = 32, 8


def _take(waiting: dict[K, None], most: int) -> list[K]:
    taken = list(itertools.islice(waiting, most))
    for key in taken:
        del waiting[key]
    return taken


def _is_bridge_port(facts: LinkFacts) -> bool:
    return facts.link.slave_kind == "bridge" and not facts.serves_pod


class Host:
    def __init__(
        self,
        ns: Namespace,
        settings: Settings,
        shares: Selector,
        claimed: Mapping[str, Device],
        kept: KeptNames,
    ) -> None:
        self._ns, self._settings, self._sysfs = ns, settings, settings.sysfs_root
        self.events = Events(ns)
        self.table = Table()
        self._stale = Stale()  # By events.
        self._due = Stale()  # By a rescan, which gives way to events.
        self._functions: dict[str, pci.Function] = {}
        self._uplinks = Uplinks(ns.route, self.table, settings.uplinks)
        self._rdma = RdmaDevices(ns, settings.sysfs_root)
        self.usage = Usage(ns, self.table)
        self._own_parents: Collection[str] = ()  # By device name. Their children are nicbus's own.
        self._kept = kept
        self._describer = Describer(
            settings, shares, self.table, self._uplinks, self._rdma, self.usage
        )
        self._ports = PortNames(claimed)
        self._readings: dict[str, Reading] = {}
        self._names: dict[int, str] = {}  # By link index.
        # What this step must describe again.
        self._changed_links: set[int] = set()
        self._changed_functions: set[str] = set()

    @property
    def has_work(self) -> bool:
        stale = self._stale
        return bool(stale.links or stale.functions or stale.rdma or self.is_rescanning)

    @property
    def is_behind(self) -> bool:
        return bool(self._stale.links or self._stale.functions or self.events.are_waiting)

    @property
    def is_rescanning(self) -> bool:
        return bool(self._due.links or self._due.functions)

    @property
    def needs_rescan(self) -> bool:
        return self._stale.everything or bool(self._describer.veto)

    def list_links(self) -> list[int]:
        """The slow part of a rescan. Any thread may call it."""
        try:
            with self._ns.netlink() as route:
                return [link.index for link in links.dump(route)]
        except KernelError as error:
            if error.errno != errno.EAGAIN:
                raise
        # Links come and go too fast for a consistent dump. libc's will do: events give the rest.
        with self._ns.entered():
            return [index for index, _ in socket.if_nameindex()]

    def rescan(self, indexes: list[int]) -> None:
        """Let the steps that follow read everything again."""
        for index in {shared.index for shared in self._kept.saved} - {0, *indexes}:
            self._read_link(index)  # It may have gone while netagent was away.
        self._due.functions |= dict.fromkeys([*pci.addresses(self._sysfs), *self._functions])
        self._due.links |= dict.fromkeys([*indexes, *self.table.links])
        self._stale.rdma.update(self._rdma.names())
        self._stale.tables.add(routing.EVERY_TABLE)
        self.usage.note_rescan()

    def begin_rescan(self) -> None:
        """Call before `list_links`: events that are lost after it need another rescan."""
        self.events.drain(self._stale)
        self._stale.everything = False

    def set_claims(self, in_use: Mapping[str, Device], parents: Collection[str]) -> None:
        """Take in the devices that claims have, and the names of those that are parents."""
        self._kept.set_claimed(in_use)
        self._own_parents, known = parents, self.events.parent_mtus
        indexes = (
            self._readings[name].device.if_index for name in parents if name in self._readings
        )
        self.events.parent_mtus = {
            index: known.get(index) or self.table.links[index].link.mtu
            for index in indexes
            if index in self.table.links
        }

    def take_mtu_changes(self) -> dict[str, set[int]]:
        """By a parent's name, each MTU that it was given since the last call."""
        changes, self._stale.mtus = self._stale.mtus, {}
        return {self._names[index]: mtus for index, mtus in changes.items() if index in self._names}

    def step(
        self, node: NodeAddresses, wanted: tuple[str, ...], asked_at: float | None = None
    ) -> Changes:
        """Read the wanted devices, a batch of those with events, and a batch of a rescan.

        With `asked_at` a caller waits, so the rescan is left out, and what the answer says of the
        node's use of the wanted devices is no older than that time.
        """
        stale = self._stale
        self.events.drain(stale)
        if node != self._uplinks.node:
            self._uplinks.node, stale.routes = node, True
        functions, indexes = _take(stale.functions, _BATCH), _take(stale.links, _BATCH)
        if asked_at is None:
            functions += _take(self._due.functions, _RESCAN_BATCH)
            indexes += _take(self._due.links, _RESCAN_BATCH)
        for name in wanted:
            functions += filter(None, [names.function_in(name)])
            indexes += self._links_behind(name)
        for index in set(indexes):
            self._read_link(index)
        for address in set(functions) | self._changed_functions:
            self._read_function(address)
        if stale.rdma:
            self._read_rdma()
        self._read_routes()
        changes = self._describe()
        if self._needs_look(wanted, asked_at):
            changes |= self._look_at_usage()
        return changes | {name: self._readings.get(name) for name in wanted}

    def _needs_look(self, wanted: tuple[str, ...], asked_at: float | None) -> bool:
        if asked_at is not None:
            known = (self._readings[name] for name in wanted if name in self._readings)
            # Callers who waited for the same look share it.
            return asked_at > self.usage.looked_at and any(entry.is_movable for entry in known)
        return time.monotonic() >= self.usage.due_at and not self.has_work

    def _look_at_usage(self) -> Changes:
        def could_leave(index: int) -> bool:
            facts, name = self.table.links.get(index), self._names.get(index, "")
            # An IPoIB link that is ignored goes when its RDMA device does.
            if facts and offers.is_ignored_ipoib(facts, self._settings):
                return not node_links.is_offered(facts.link, self._settings)
            return name in self._readings and self._readings[name].is_movable

        own = {index for index, name in self._names.items() if name in self._own_parents}
        self._changed_links |= self.usage.look(could_leave, own, has_rdma=bool(self._rdma.names()))
        return self._describe()

    def _links_behind(self, name: str) -> list[int]:
        """The link that had this device name, and any that may have it now."""
        known = self._readings.get(name)
        indexes = [known.device.if_index] if known and known.device.if_index else []
        if names.function_in(name):
            return indexes  # Reading its function finds the others.
        link = (if_name := names.link_in(name)) and links.get(self._ns.route, if_name)
        return [*indexes, link.index] if link else indexes

    def _look_at(self, index: int) -> LinkFacts | None:
        route = self._ns.route
        link = links.get(route, index)
        from_sysfs = hardware.read_link(self._sysfs, link) if link else None
        # A rename or a move may have come between the two.
        if link and not from_sysfs and (link := links.get(route, index)):
            from_sysfs = hardware.read_link(self._sysfs, link) or hardware.guess(link)
        if not link or not from_sysfs:
            return None
        try:
            addresses = routing.addresses(route, index)
        except KernelError as error:
            if error.errno != errno.ENODEV:
                raise
            return None
        serves_pod = self._serves_pod(link)
        is_upper = uppers.is_upper(link)
        is_used_upper = is_upper and uppers.is_used(route, link, addresses)
        if is_upper and not is_used_upper:
            self.events.unused_links.add(index)
        filters, programs = ([], []) if serves_pod else self._programs(link)
        info, speed_mbps = self._driver(link) if not serves_pod else (driver_info.DriverInfo(), 0)
        return LinkFacts(
            link=link,
            hardware=from_sysfs,
            addresses=addresses,
            tc_filters=tuple(filters),
            tcx_programs=tuple(programs),
            driver=info.driver,
            firmware=info.firmware,
            speed_mbps=speed_mbps,
            serves_pod=serves_pod,
            is_used_upper=is_used_upper,
        )

    def _driver(self, link: links.Link) -> tuple[driver_info.DriverInfo, int]:
        before, route = self.table.links.get(link.index), self._ns.route
        speed_mbps = driver_info.speed_mbps(route, link.name) if link.up else 0
        return driver_info.read(route, link.name), speed_mbps or (
            before.speed_mbps if before else 0
        )

    def _serves_pod(self, link: links.Link) -> bool:
        before = self.table.links.get(link.index)
        # A pod's link stays a pod's link while that pod is being taken apart.
        if before and (before.link == link or (before.serves_pod and link.parent_is_elsewhere)):
            return before.serves_pod
        return pod_links.serves_pod(self._ns.route, link)

    def _programs(self, link: links.Link) -> tuple[list[str], list[str]]:
        filters: list[str] = []
        try:
            filters = bpf.tc_filter_names(self._ns, link.index)
            return filters, bpf.tcx_program_names(self._ns, link.index)
        except OSError as error:  # The link has left, or a security policy forbids bpf(2).
            log.debug("can't list the BPF programs of %s: %s", link.name, error)
            return filters, []

    def _read_link(self, index: int) -> None:
        self._stale.links.pop(index, None)
        self.events.unused_links.discard(index)
        before, facts = self.table.links.get(index), self._look_at(index)
        self._changed_links.add(index)
        if facts is None:
            self._kept.link_gone(index)
            # A link may have been waiting for the device name that this link kept.
            self._changed_links.update(self.table.named[names.link_in(self._names.get(index, ""))])
        for state in filter(None, (before, facts)):
            if state.hardware.pci_address:
                self._changed_functions.add(state.hardware.pci_address)
        if facts == before:
            return
        if not any(state and state.serves_pod for state in (before, facts)):
            self.usage.note_change()
        self.table.replace(index, facts)
        # IPv4 routes go with their link or their address, and no event says so.
        for state in filter(None, (before, facts)):
            self._stale.tables |= self._uplinks.tables_using(state)
            self._stale.routes |= self._uplinks.depend_on(state)
            if state.link.master and (state.hardware.pci_address or _is_bridge_port(state)):
                self._changed_links.add(state.link.master)
        is_renamed = not before or not facts or before.link.name != facts.link.name
        if is_renamed:
            self._changed_links.update(self.table.ports[index], self.table.children[index])
            self._follow_rename(before, facts)

    def _follow_rename(self, before: LinkFacts | None, facts: LinkFacts | None) -> None:
        """RDMA devices and VFs know a link by its name."""
        for state in filter(None, (before, facts)):
            if rdma_device := self._rdma.of_link(state.link, state.hardware)[0]:
                self._stale.rdma.add(rdma_device)
        known = facts or before
        if known and (function := self._functions.get(known.hardware.pci_address)) and function.vfs:
            vfs = (vf for vf in self._functions.values() if vf.pf_address == function.address)
            self._stale.functions |= dict.fromkeys(vf.address for vf in vfs)

    def _read_function(self, address: str) -> None:
        before = self._functions.pop(address, None)
        function = pci.read_function(self._sysfs, address, before)
        if function:
            self._functions[address] = function
            # Its link may have come back since the events were taken. Without it, it looks IB-only.
            for if_name in link_names(self._sysfs, address):
                known = set(self.table.named[if_name]) & set(self.table.on_function[address])
                if not known and (link := links.get(self._ns.route, if_name)):
                    self._read_link(link.index)
        else:
            self._ports.forget(address)
        self._changed_functions.add(address)
        if function == before:
            return
        masters = (self.table.links[index].link.master for index in self.table.on_function[address])
        self._changed_links.update(filter(None, masters))
        for index in self.table.on_function[address]:
            if index not in self._changed_links:
                self._read_link(index)
        if not (before and function) and (vf := function or before) and vf.pf_address:
            self._stale.functions[vf.pf_address] = None

    def _read_rdma(self) -> None:
        stale, self._stale.rdma = self._stale.rdma, set()
        for if_name in self._rdma.scan(stale):
            for index in self.table.named[if_name]:
                self._changed_links.update([index], self.table.children[index])

    def _read_routes(self) -> None:
        stale, uplinks, veto = self._stale, self._uplinks, ""
        if stale.deleted_nexthops:
            stale.tables |= uplinks.tables_with(stale.deleted_nexthops)
            stale.deleted_nexthops = set()
        if not (stale.tables or stale.routes or stale.nexthops):
            return
        before = uplinks.needed.items(), uplinks.ipv6_gateways.items()
        default_link = uplinks.default_link
        try:
            if stale.tables or stale.nexthops:
                uplinks.read_defaults(stale.tables)
                self.events.known_defaults = uplinks.nexthop_keys
            uplinks.work_out()
            # What a link is built on is known only once it has been read.
            while unread := uplinks.needed.keys() - self._changed_links - self._up_to_date():
                for index in unread:
                    self._read_link(index)
                uplinks.work_out()
            stale.tables, stale.routes, stale.nexthops = set(), False, False
        except KernelError as error:
            veto = f"the node's routes can't be read: {error}"
            stale.tables.add(routing.EVERY_TABLE)
        after = uplinks.needed.items(), uplinks.ipv6_gateways.items()
        for old, new in zip(before, after, strict=True):
            self._changed_links.update(index for index, _ in old ^ new)
        self._changed_links |= {default_link} ^ {uplinks.default_link}
        if veto != self._describer.veto:
            log.warning("%s", f"no device is offered: {veto}" if veto else "routes are readable")
            self._describer.veto = veto
            self._changed_links.update(self.table.links)
            self._changed_functions.update(self._functions)

    def _up_to_date(self) -> set[int]:
        known, stale = self.table.links, self._stale.links
        return {index for index in self._uplinks.needed if index in known and index not in stale}

    def _describe(self) -> Changes:
        indexes, self._changed_links = self._changed_links, set()
        addresses, self._changed_functions = self._changed_functions, set()
        # All old names are given up first: two links may have swapped theirs.
        before = {name: self._readings.pop(name) for name in self._names_of(indexes)}
        changes: Changes = dict.fromkeys(before)
        for index in sorted(indexes & self.table.links.keys()):
            facts = self.table.links[index]
            reading = self._describe_link(facts, before)
            self._names[index] = reading.device.name
            changes[reading.device.name] = self._readings[reading.device.name] = reading
            addresses.update(filter(None, [facts.hardware.pci_address]))
        for address in addresses:
            name = names.of_function(address)
            if (known := self._readings.get(name)) and known.device.if_index:
                continue
            if function := self._functions.get(address):
                changes[name] = self._readings[name] = self._describer.function(name, function)
            elif self._readings.pop(name, None):
                changes[name] = None
        return changes

    def _names_of(self, indexes: set[int]) -> list[str]:
        return [self._names.pop(index) for index in indexes if index in self._names]

    def _describe_link(self, facts: LinkFacts, before: dict[str, Reading]) -> Reading:
        link, function = facts.link, self._functions.get(facts.hardware.pci_address)
        kept_name = self._kept.name_of(link)
        name = kept_name or self._usual_name(facts, function)
        if self._is_kept_by_another(name, link.index) or self._is_named_after_another(name):
            name = names.of_index(link.index)
        speed_mbps = before[name].device.speed_mbps if name in before else 0
        past = Past(speed_mbps, self._kept.selected_as(link), self._kept.unshared_as(link))
        vf = None if function else self._vf_behind(facts)
        reading = self._describer.link(name, facts, function, vf, past)
        self._kept.note(link, name, reading.selected_as)
        if kept_name and not self._kept.name_of(link):  # --share no longer selects it.
            self._stale.links[link.index] = None
        return reading

    def _usual_name(self, facts: LinkFacts, function: pci.Function | None) -> str:
        if function and not offers.is_ignored_ipoib(facts, self._settings):
            return self._ports.name(facts, function)
        return names.of_link(facts.link.name)

    def _is_kept_by_another(self, name: str, index: int) -> bool:
        if (other := self._kept.index_of(name)) in (0, index):
            return False
        if (link := links.get(self._ns.route, other)) is None:
            self._kept.link_gone(other)  # Its event may still be waiting.
        return link is not None and self._kept.name_of(link) == name

    def _is_named_after_another(self, name: str) -> bool:
        if not ((other := self._readings.get(name)) and (index := other.device.if_index)):
            return False
        self._read_link(index)
        if (facts := self.table.links.get(index)) and facts.link.name == other.device.if_name:
            return True
        # It gave the name up, and its event is still waiting.
        del self._names[index]
        self._stale.links[index] = None
        return False

    def _vf_behind(self, facts: LinkFacts) -> pci.Function | None:
        """The VF that carries the traffic of a synthetic link, such as netvsc's on Azure."""
        for index in () if facts.hardware.virtual else self.table.ports[facts.link.index]:
            return self._functions.get(self.table.links[index].hardware.pci_address)
        return None
