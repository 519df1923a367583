"""Finds the claims whose own addresses are in a subnet of another DeviceClass.

It also finds the classes that would give out one subnet twice on one link.
"""

import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from ipaddress import ip_interface, ip_network
from typing import NamedTuple

from msgspec.structs import replace

from nicbus import DRIVER
from nicbus.config.faults import ABSENT, Fault
from nicbus.config.model import Config
from nicbus.config.sections import ranges
from nicbus.config.sections.ipam import ranges_of
from nicbus.config.sections.ranges import Range
from nicbus.config.select import Selected
from nicbus.kube import selectors
from nicbus.networks import reserved
from nicbus_cli.manifests import objects
from nicbus_cli.manifests.objects import Document, Level, maps_at, text_at


class _Class(NamedTuple):
    """A DeviceClass that reserves something."""

    name: str
    reserved: reserved.Reserved
    clauses: frozenset[str]
    spans: tuple[tuple[int, int], ...]  # Its addresses as numbers, to pass over most classes fast.


def clauses_of(holder: object) -> frozenset[str]:
    """What must be true of a device, for a class's spec or a request."""
    expressions = (text_at(entry, "cel", "expression") for entry in maps_at(holder, "selectors"))
    parts = (part for text in expressions for part in selectors.clauses(text))
    plain = {"".join(part.replace("'", '"').split()) for part in parts}
    return frozenset(plain - {f'device.driver=="{DRIVER}"', ""})


def _exclude_each_other(clause: str, other: str) -> bool:
    """True for `x` and `!x`, and for one expression that is compared with two literals."""
    left, equals, value = clause.partition("==")
    other_left, _, other_value = other.partition("==")
    if "||" in clause + other or "?" in value + other_value:
        return False
    if clause == f"!{other}" or other == f"!{clause}":
        return True
    are_literals = all(text[:1] == '"' or text.isdecimal() for text in (value, other_value))
    return bool(equals) and left == other_left and are_literals and value != other_value


def _spans_meet(spans: Iterable[tuple[int, int]], others: Sequence[tuple[int, int]]) -> bool:
    return any(low <= last and first <= high for low, high in spans for first, last in others)


def _spans(cidrs: Iterable[object]) -> tuple[tuple[int, int], ...]:
    networks = (ip_network(str(cidr), strict=False) for cidr in cidrs)
    return tuple((int(network[0]), int(network[-1])) for network in networks)


def _plain(source: Range) -> Range:
    """The range over its whole subnet, since some node has each block of a `perNodePrefix`."""
    whole = replace(source, gateway_index=None) if source.per_node_prefix else source
    return ranges.within(whole, ip_network(source.subnet))


def _config_of(device_class: Document) -> Config:
    return reserved.read_class([own.parameters for own in objects.configs_of(device_class)])


def _places(device_class: Document, config: Config) -> list[Hashable]:
    """Each range's subnet, with what tells its wire. None where the claims choose the links."""
    clauses = clauses_of(objects.at(device_class.body, "spec"))
    wire = clauses, config.interface.vlan_id, config.vf and config.vf.vlan
    return [(wire, source.subnet) for source in ranges_of(config) if clauses and source.subnet]


class Subnets:
    def __init__(self, classes: Iterable[Document]) -> None:
        self._classes: list[_Class] = []
        self._first_on: dict[Hashable, tuple[str, str]] = {}  # A class's name and its network.
        for document in classes:
            config = _config_of(document)
            for place in _places(document, config):
                self._first_on.setdefault(place, (document.name, config.network or ""))
            held = reserved.of(config)
            if any(held) and config.reserve_subnets is not False:
                clauses = clauses_of(objects.at(document.body, "spec"))
                spans = _spans((*held.subnets, *held.pools, *held.gateways))
                self._classes.append(_Class(document.name, held, clauses, spans))

    def split_networks(self, device_class: Document) -> Iterator[Fault]:
        """Where an earlier class has the same links and subnet, and another address space."""
        config = _config_of(device_class)
        for name, space in dict.fromkeys(
            map(self._first_on.__getitem__, _places(device_class, config))
        ):
            if name != device_class.name and space != (config.network or ""):
                remedy = (
                    f"give it and DeviceClass {name} one network, as they have the same links and "
                    "subnet, and would each give out all of its addresses"
                )
                yield Fault("network", config.network or ABSENT, remedy)

    def faults(
        self, selected: Selected, clauses: frozenset[str], *, knows_class: bool
    ) -> Iterator[tuple[Fault, Level]]:
        """What the claim takes of other classes. `clauses` are those of its request and class.

        It is an error only where the other class is sure to select the request's device, or where
        the claim's range would lock addresses of its pool.
        """
        own = selected.of_claim
        plain = [_plain(source) for source in ranges_of(own) if not source.from_link]
        wanted = reserved.Wanted(own.interface.addresses, plain, own.profile)
        if not any(wanted):
            return
        ips = [ip_interface(cidr).ip for cidr in wanted.addresses]
        spans = _spans((*ips, *(source.subnet for source in plain)))
        of_class = reserved.of(selected.of_class)
        for other in self._classes:
            if not (wanted.profile or _spans_meet(spans, other.spans)):
                continue
            faults = list(reserved.pool_faults(wanted, of_class, other.reserved, other.name))
            doubt = "" if knows_class else "unless the claim's own class has that subnet too"
            pairs = itertools.product(clauses, other.clauses)
            if not faults and not any(itertools.starmap(_exclude_each_other, pairs)):
                faults += reserved.faults(wanted, of_class, other.reserved, other.name)
                if not other.clauses <= clauses:
                    doubt = f"if DeviceClass {other.name} selects the device"
            for fault in faults:
                if doubt:
                    yield replace(fault, remedy=f"{fault.remedy} ({doubt})"), "warning"
                else:
                    yield fault, "error"
