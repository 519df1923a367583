"""`ipam`: addresses from ranges, each given to one pod in the whole cluster."""

from collections.abc import Iterator
from typing import Annotated

from msgspec.structs import replace

from nicbus.config import lists
from nicbus.config.faults import Fault
from nicbus.config.forms import MAX_I32, Flag, ListOf, Object, Whole
from nicbus.config.sections import ranges
from nicbus.config.sections.class_options import FOR_A_CLASS
from nicbus.config.sections.ranges import Range
from nicbus.config.setting import S, Section, Setting

MAX_RANGES = 16

_BY_SUBNET_AND_CONDITION = lists.update_by(lambda source: (source.subnet, source.when))


class Ipam(Section, frozen=True):
    #: @field ipam.ranges: Addresses are scattered over a range, and not given lowest first. A
    #: subnet's first address is never given out, nor an IPv4 subnet's last. A /31, /32, /127 or
    #: /128 keeps its ends. A range may not overlap a ServiceCIDR or 100::/64.
    ranges: Annotated[
        tuple[Range, ...],
        ListOf(Object(Range), MAX_RANGES, _BY_SUBNET_AND_CONDITION),
        "Each gives one address, or each pool of several",
    ] = ()
    #: @field ipam.conflictDetection: It is on by default, for any source of addresses and for
    #: `hardwareAddr`. A host that also answers for most addresses nearby is taken for a proxy, as
    #: in a cloud. A proxy for a lone /30 or /31 looks like an owner, so turn the probe off there.
    #: `false` needs no `ranges`. In a class it also allows duplicates, as a floating address needs.
    conflict_detection: Annotated[
        bool | None, Flag(), "Probe for another owner of an address before using it"
    ] = None
    #: @field ipam.allowRequests: Set it in the class. A claim may name one address of each range or
    #: pool, which is locked like any other.
    allow_requests: Annotated[
        bool | None, Flag(), "A claim's interface.addresses may ask for addresses of the ranges"
    ] = None
    #: @field ipam.sticky: It keeps its MAC too, wherever a made-up MAC would work. The address is
    #: freed once the StatefulSet is deleted or scaled below the replica. It excludes
    #: `perNodePrefix` and `fromLink`.
    sticky: Annotated[bool | None, Flag(), "A StatefulSet's replica keeps its addresses"] = None
    #: @field ipam.perNamespace: A dual-stack pod counts as two, and an address that is kept for a
    #: replica counts too. A pod over the limit waits. Lowering the limit takes no address away.
    per_namespace: Annotated[
        int | None,
        Whole(1, MAX_I32, unit="addresses"),
        "In a class: how many of its addresses one namespace may hold",
    ] = None


class _Ipam(Setting[Ipam | None]):
    def from_provider(self, layer: S) -> S:
        ipam = self.of(layer)
        return self.replaced(layer, ipam and replace(ipam, per_namespace=None))

    def claim_faults(self, layer: Section, of_class: Section) -> Iterator[Fault]:
        if (ipam := self.of(layer)) and ipam.per_namespace and not ranges_of(of_class):
            yield Fault("ipam.perNamespace", ipam.per_namespace, FOR_A_CLASS)

    def conflicts(self, config: Section) -> Iterator[Fault]:
        if not (ipam := self.of(config)):
            return
        for index, source in enumerate(ipam.ranges):
            path = f"ipam.ranges[{index}]"
            yield from ranges.conflicts(source, path)
            if ipam.sticky and source.differs_by_node:
                remedy = f"leave it out, as {path} gives each node its own subnet"
                yield Fault("ipam.sticky", True, remedy)
        yield from ranges.pool_conflicts(ipam.ranges)
        each_pod = len(ranges.pools([source for source in ipam.ranges if not source.when]))
        if ipam.per_namespace and ipam.per_namespace < each_pod:
            remedy = f"use {each_pod} or more, as each pod takes {each_pod} addresses"
            yield Fault("ipam.perNamespace", ipam.per_namespace, remedy)

    def risks(self, of_claim: Section) -> Iterator[Fault]:
        if skips_probe(of_claim):
            rule = "only a DeviceClass may turn off the probe for an address's owner"
            yield Fault("ipam.conflictDetection", False, f"leave it out, as {rule}")


#: @field ipam: See [the guide](../guides/ipam.md). Where a class has ranges, its claims may not set
#: `ipam`, `profile`, DHCP or `Unnumbered`.
IPAM = _Ipam("ipam", Object(Ipam), "Addresses unique across the cluster")


def ranges_of(config: Section) -> tuple[Range, ...]:
    ipam = IPAM.of(config)
    return ipam.ranges if ipam else ()


def without_ranges(config: S) -> S:
    ipam = IPAM.of(config)
    return IPAM.replaced(config, replace(ipam, ranges=())) if ipam else config


def takes_requests(of_class: Section) -> bool:
    """Whether a claim's `interface.addresses` asks for addresses of this class's ranges."""
    ipam = IPAM.of(of_class)
    return bool(ipam and ipam.ranges and ipam.allow_requests)


def skips_probe(config: Section) -> bool:
    ipam = IPAM.of(config)
    return ipam is not None and ipam.conflict_detection is False


def options_without_ranges(config: Section) -> Iterator[Fault]:
    if (ipam := IPAM.of(config)) and not ipam.ranges:
        for key, is_on in (("sticky", ipam.sticky), ("allowRequests", ipam.allow_requests)):
            if is_on:
                yield Fault(f"ipam.{key}", True, "leave it out, or give ipam.ranges too")
