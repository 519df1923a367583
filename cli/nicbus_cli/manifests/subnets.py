"""Finds the claims whose own addresses are in a subnet of another DeviceClass."""

from collections.abc import Iterable, Iterator
from ipaddress import ip_interface, ip_network
from typing import Literal, NamedTuple

from msgspec.structs import replace

from nicbus.config.faults import Fault
from nicbus.config.sections import ranges
from nicbus.config.sections.ranges import Range
from nicbus.config.select import Selected
from nicbus.kube import selectors
from nicbus.networks import reserved
from nicbus_cli.manifests import objects
from nicbus_cli.manifests.objects import DRIVER, Document, maps_at, text_at

Level = Literal["error", "warning"]


class _Class(NamedTuple):
    name: str
    reserved: reserved.Reserved
    clauses: frozenset[str]
    spans: tuple[tuple[int, int], ...]


def clauses_of(holder: object) -> frozenset[str]:
    """What must be true of a device, for a class's spec or a request."""
    expressions = (text_at(entry, "cel", "expression") for entry in maps_at(holder, "selectors"))
    parts = (part for text in expressions for part in selectors.clauses(text))
    plain = {"".join(part.replace("'", '"').split()) for part in parts}
    return frozenset(plain - {f'device.driver=="{DRIVER}"', ""})


def _exclude_each_other(clause: str, other: str) -> bool:
    (read, is_equal, value), (other_read, _, other_value) = (
        text.partition("==") for text in (clause, other)
    )
    are_literals = all(text[:1] == '"' or text.isdecimal() for text in (value, other_value))
    is_plain = "||" not in clause + other and "?" not in value + other_value
    differ = bool(is_equal) and read == other_read and are_literals and value != other_value
    return is_plain and (differ or clause == f"!{other}" or other == f"!{clause}")


def _spans(cidrs: Iterable[object]) -> tuple[tuple[int, int], ...]:
    networks = (ip_network(str(cidr), strict=False) for cidr in cidrs)
    return tuple((int(network[0]), int(network[-1])) for network in networks)


def _plain(source: Range) -> Range:
    """Some node has each block of a `perNodePrefix` range."""
    whole = replace(source, gateway_index=None) if source.per_node_prefix else source
    return ranges.within(whole, ip_network(source.subnet))


class Subnets:
    def __init__(self, classes: Iterable[Document]) -> None:
        self._classes: list[_Class] = []
        for document in classes:
            config = reserved.read_class([own.parameters for own in objects.configs_of(document)])
            held = reserved.of(config)
            if any(held) and config.reserve_subnets is not False:
                clauses = clauses_of(objects.at(document.body, "spec"))
                spans = _spans((*held.subnets, *held.gateways))
                self._classes.append(_Class(document.name, held, clauses, spans))

    def faults(
        self, selected: Selected, clauses: frozenset[str], *, knows_class: bool
    ) -> Iterator[tuple[Fault, Level]]:
        """`clauses` are those of the request and its class. It is an error only where the other
        class is sure to select whichever device the request gets."""
        own = selected.of_claim
        sources = own.ipam.ranges if own.ipam else ()
        plain = [_plain(source) for source in sources if not source.from_link]
        wanted = reserved.Wanted(own.interface.addresses, plain, own.profile)
        spans = _spans(
            (*(ip_interface(c).ip for c in wanted.addresses), *(r.subnet for r in plain))
        )
        of_class = reserved.of(selected.of_class)
        for other in self._classes if any(wanted) else ():
            meets = (a <= d and c <= b for a, b in spans for c, d in other.spans)
            if not (wanted.profile or any(meets)):
                continue
            if any(_exclude_each_other(ours, its) for ours in clauses for its in other.clauses):
                continue
            for fault in reserved.faults(wanted, of_class, other.reserved, other.name):
                if not other.clauses <= clauses:
                    doubt = f"if DeviceClass {other.name} selects the device"
                elif not knows_class:
                    doubt = "unless the claim's own class has that subnet too"
                else:
                    yield fault, "error"
                    continue
                yield replace(fault, remedy=f"{fault.remedy} ({doubt})"), "warning"
