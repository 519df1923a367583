"""Lays configs over each other."""

from collections.abc import Callable, Hashable, Mapping
from functools import reduce
from typing import Any, TypeVar

from msgspec.structs import replace

from nicbus.config.model import Config, Interface
from nicbus.config.sections.routes import TABLE_MAIN
from nicbus.config.setting import Section

S = TypeVar("S", bound=Section)

# What makes two items of a list the same one. Rules have no such identity.
IDENTITY: Mapping[str, Callable[[Any], Hashable]] = {
    "addresses": lambda address: address,
    "routes": lambda route: (route.destination, route.table or TABLE_MAIN, route.metric or 0),
    "neighbors": lambda neighbor: neighbor.destination,
    "ranges": lambda source: (source.subnet, source.when),
}


def merge(*layers: Config) -> Config:
    """Later layers win, with false and zero too. Lists are joined, the earlier layer first."""
    return reduce(lambda low, high: _over(_give_way(low, high.interface), high), layers, Config())


def _give_way(low: Config, high: Interface) -> Config:
    """Drop what a later layer's choice makes meaningless, since it has no way to unsay it."""
    link = low.interface
    if high.dhcp or high.addressing:
        link = replace(link, dhcp=None, addressing=None)
    if high.dhcp is False or high.addressing in ("Static", "Unnumbered"):
        addressing = None if link.addressing == "DHCP" else link.addressing
        link = replace(link, addressing=addressing, dhcp_default_route=None)
    if high.dhcp or high.addressing in ("DHCP", "Unnumbered"):
        link = replace(link, addresses=())
        low = replace(low, ipam=low.ipam and replace(low.ipam, ranges=()))
    if high.type not in (None, "Macvlan"):
        link = replace(link, macvlan=None)
    if high.type not in (None, "IPVLAN"):
        link = replace(link, ipvlan=None)
    if high.type not in (None, "Bridge"):
        link = replace(link, bridge=None)
    if high.vrf and link.vrf and high.vrf.name != link.vrf.name:
        link = replace(link, vrf=None)
    return replace(low, interface=link)


def _over(low: S, high: S) -> S:
    names = low.__struct_fields__
    return replace(low, **{n: _combine(n, getattr(low, n), getattr(high, n)) for n in names})


def _combine(name: str, low: Any, high: Any) -> object:
    match high:
        case None:
            return low
        case Section() if low is not None:
            return _over(low, high)
        case dict() if low is not None:
            # The later layer's keys go last, so that they also win where aliases overlap.
            return {key: value for key, value in low.items() if key not in high} | high
        case tuple() if name in IDENTITY:
            said = set(map(IDENTITY[name], high))
            return tuple(item for item in low if IDENTITY[name](item) not in said) + high
        case tuple() if name != "default_route":  # A pod has one, so the later takes its place.
            return low + high
    return high
