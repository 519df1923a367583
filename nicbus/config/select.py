"""Picks a request's configs from an allocation, and holds the claim to what it may choose."""

from collections.abc import Iterator, Sequence
from typing import Literal

import msgspec
from msgspec.structs import replace

from nicbus.config import final, ranges
from nicbus.config.check import conflicts, type_of
from nicbus.config.faults import ConfigError, Fault
from nicbus.config.fields import fields_of
from nicbus.config.merge import merge
from nicbus.config.model import Config, Interface
from nicbus.config.parse import examine
from nicbus.config.tenants import Limits

Source = Literal["FromClass", "FromClaim"]


class Entry(msgspec.Struct, frozen=True):
    """One of the driver's entries in `status.allocation.devices.config`."""

    source: Source
    requests: Sequence[str]
    parameters: object


class Selected(msgspec.Struct, frozen=True):
    config: Config
    # The `verify` checks that only the class has shaped, so that a failure is the device's fault.
    class_checks: tuple[str, ...] = ()
    requested: tuple[str, ...] = ()  # The addresses that the claim asks of its class's ranges.
    allows_duplicates: bool = False  # The class has turned conflictDetection off.
    of_class: Config = Config()
    of_claim: Config = Config()  # Without the `requested` addresses.
    # What the class or the flags do not let the claim say. A pod that already runs is let off.
    forbidden: tuple[Fault, ...] = ()
    forbidden_if_shared: tuple[Fault, ...] = ()  # A shared link gives a child with no type said.

    @property
    def has_own_ranges(self) -> bool:
        return bool(self.of_claim.ipam and self.of_claim.ipam.ranges)


def covers(requests: Sequence[str], request: str) -> bool:
    """Whether a config for `requests` applies. Naming a request covers its subrequests."""
    return not requests or request in requests or request.partition("/")[0] in requests


def for_request(entries: Sequence[Entry], request: str, limits: Limits = Limits()) -> Selected:  # noqa: B008
    """Merge the request's configs, class first, or raise ConfigError with the faults of all."""
    selected = merged_for(entries, request, limits)
    if selected.forbidden:
        raise ConfigError(selected.forbidden)
    return selected


def merged_for(entries: Sequence[Entry], request: str, limits: Limits = Limits()) -> Selected:  # noqa: B008
    """As `for_request`, but a config that works is returned even if the claim may not have it."""
    matching = [(i, entry) for i, entry in enumerate(entries) if covers(entry.requests, request)]
    matching.sort(key=lambda pair: pair[1].source != "FromClass")
    layers: list[Config] = []
    class_layers: list[Config] = []
    faults: list[Fault] = []
    forbidden: list[Fault] = []
    of_class = of_claim = Config()
    for index, entry in matching:
        layer, invalid = examine(entry.parameters, earlier=layers)
        over_limits: list[Fault] = []
        if entry.source == "FromClass":
            of_class = merge(of_class, layer)
            class_layers.append(layer)
        else:
            of_claim = merge(of_claim, layer)
            invalid += _not_for_claims(layer, of_class)
            over_limits += limits.faults(layer)
            if _takes_requests(of_class):
                layer = _without_addresses(layer)
        origin = _origin(entries, index) if len(matching) > 1 or entry.source == "FromClass" else ""
        faults += (replace(fault, origin=origin, entry=index) for fault in invalid)
        forbidden += (replace(fault, origin=origin, entry=index) for fault in over_limits)
        layers.append(layer)
    if faults:
        raise ConfigError(faults + forbidden)
    config = replace(merge(*layers), final=None, reserve_subnets=None)
    own = _without_addresses(of_claim) if _takes_requests(of_class) else of_claim
    forbidden += final.overrides(class_layers, own)
    loose_arp = tuple(final.loose_arp(class_layers, own))
    is_child = type_of(config.interface) not in (None, "Passthrough")
    forbidden += loose_arp if is_child else ()
    if faults := [*conflicts(config), *_not_for_vfio(config)]:
        # A conflict's remedy is of no use where the class forbids it.
        raise ConfigError(forbidden or faults)
    return Selected(
        config,
        _class_checks(config, of_claim),
        requested=of_claim.interface.addresses if _takes_requests(of_class) else (),
        allows_duplicates=all(
            one.ipam and one.ipam.conflict_detection is False for one in (of_class, config)
        ),
        of_class=of_class,
        of_claim=own,
        forbidden=tuple(forbidden),
        forbidden_if_shared=() if is_child else loose_arp,
    )


def _without_addresses(config: Config) -> Config:
    return replace(config, interface=replace(config.interface, addresses=()))


def _takes_requests(of_class: Config) -> bool:
    return bool(of_class.ipam and of_class.ipam.ranges and of_class.ipam.allow_requests)


def _class_checks(config: Config, of_claim: Config) -> tuple[str, ...]:
    link, spoiled = of_claim.interface, set(of_claim.verify.checks if of_claim.verify else ())
    if link.mtu:
        spoiled.add("mtu")
    has_addresses = link.addresses or link.dhcp or link.addressing or of_claim.profile
    has_path = of_claim.routes or of_claim.rules or of_claim.neighbors or link.vrf
    has_settings = of_claim.default_route or link.bond or link.sysctls or link.hardware_addr
    if has_addresses or has_path or has_settings or of_claim.ipam:
        spoiled |= {"gateway", "mtu"}
    return tuple(key for key in config.verify.checks if key not in spoiled) if config.verify else ()


def _origin(entries: Sequence[Entry], index: int) -> str:
    source = entries[index].source
    peers = [i for i, entry in enumerate(entries) if entry.source == source]
    number = f" {peers.index(index) + 1}" if len(peers) > 1 else ""
    return f"in the {'DeviceClass' if source == 'FromClass' else 'claim'}'s config{number}"


def _not_for_claims(layer: Config, of_class: Config) -> Iterator[Fault]:
    link = layer.interface
    if layer.vf:
        remedy = "VF settings are accepted only from a DeviceClass's config, so move them there"
        yield Fault("vf", layer.vf, remedy)
    for key, value in (("final", layer.final), ("reserveSubnets", layer.reserve_subnets)):
        if value is not None:
            yield Fault(key, value, "leave it out, as it is for a DeviceClass's config")
    if link.vlan:
        remedy = "a VLAN is accepted only from a DeviceClass's config, so move it there"
        yield Fault("interface.vlan", link.vlan, remedy)
    if not (of_class.ipam and of_class.ipam.ranges):
        return
    choices = {
        "profile": layer.profile,
        "interface.dhcp": link.dhcp,
        "interface.addressing": link.addressing != "Static" and link.addressing,
        "ipam": layer.ipam,
    }
    remedy = "leave it out, as the DeviceClass sets ipam and so a claim can't choose addresses"
    yield from (Fault(field, value, remedy) for field, value in choices.items() if value)
    if _takes_requests(of_class):
        yield from ranges.request_faults(link.addresses, of_class.ipam.ranges)
    elif link.addresses:
        yield Fault("interface.addresses", link.addresses, f"{remedy} without ipam.allowRequests")


def _not_for_vfio(config: Config) -> Iterator[Fault]:
    """Settings that the user would lose. Providers' settings are not the user's fault."""
    if not (config.vf and config.vf.driver):
        return
    remedy = "leave it out, as a VF with vf.driver vfio-pci has no interface in the pod"
    for key, field in fields_of(Interface).items():
        value = getattr(config.interface, field.attribute)
        if value and key not in ("hardwareAddr", "type"):
            yield Fault(f"interface.{key}", value, remedy)
    for key, field in fields_of(Config).items():
        value = getattr(config, field.attribute)
        if value and key not in ("profile", "interface", "vf", "env"):
            yield Fault(key, value, remedy)
