"""Picks a request's configs from an allocation, and holds the claim to what it may choose."""

from collections.abc import Sequence
from typing import Literal

import msgspec
from msgspec.structs import replace

from nicbus.config import final
from nicbus.config.check import conflicts
from nicbus.config.faults import ConfigError, Fault
from nicbus.config.fields import settings_of
from nicbus.config.merge import merge
from nicbus.config.model import Config
from nicbus.config.parse import examine
from nicbus.config.sections import ipam, verify
from nicbus.config.sections.addressing import ADDRESSES
from nicbus.config.tenants import NO_LIMITS, Limits

Source = Literal["FromClass", "FromClaim"]


class Entry(msgspec.Struct, frozen=True):
    """One of the driver's entries in `status.allocation.devices.config`."""

    source: Source
    requests: Sequence[str]
    parameters: object


class Selected(msgspec.Struct, frozen=True):
    """A request's merged config, and who said what in it."""

    config: Config
    # The checks that only the class has shaped, so that a failure is the device's fault.
    class_checks: tuple[str, ...] = ()
    requested: tuple[str, ...] = ()  # The addresses that the claim asks of its class's ranges.
    allows_duplicates: bool = False  # The class has turned conflictDetection off.
    of_class: Config = Config()
    of_claim: Config = Config()  # Without the `requested` addresses.
    # What the class or the flags do not let the claim say. A pod that already runs is let off.
    forbidden: tuple[Fault, ...] = ()

    @property
    def has_own_ranges(self) -> bool:
        return bool(ipam.ranges_of(self.of_claim))


def covers(requests: Sequence[str], request: str) -> bool:
    """Whether a config for `requests` applies. Naming a request covers its subrequests."""
    return not requests or request in requests or request.partition("/")[0] in requests


def for_request(entries: Sequence[Entry], request: str, limits: Limits = NO_LIMITS) -> Selected:
    """Merge the request's configs, class first, or raise ConfigError with the faults of all."""
    selected = merged_for(entries, request, limits)
    if selected.forbidden:
        raise ConfigError(selected.forbidden)
    return selected


def merged_for(entries: Sequence[Entry], request: str, limits: Limits = NO_LIMITS) -> Selected:
    """As `for_request`, but a config that works is returned even if the claim may not have it."""
    class_layers, claim_layers, forbidden = _read_layers(entries, request, limits)
    of_class, as_written = merge(*class_layers), merge(*claim_layers)
    of_claim = _without_requests(as_written, of_class)
    merged = merge(of_class, *(_without_requests(layer, of_class) for layer in claim_layers))
    config = replace(merged, final=None, reserve_subnets=None, namespaces=None)

    forbidden += final.faults(class_layers, of_claim)

    faults = list(conflicts(config))
    for setting in settings_of(Config):
        faults += setting.user_conflicts(config)
    if faults:
        # A conflict's remedy is of no use where the class forbids it.
        raise ConfigError(forbidden or faults)
    return Selected(
        config,
        class_checks=verify.class_checks(config, as_written),
        requested=as_written.interface.addresses if ipam.takes_requests(of_class) else (),
        allows_duplicates=ipam.skips_probe(of_class) and ipam.skips_probe(config),
        of_class=of_class,
        of_claim=of_claim,
        forbidden=tuple(forbidden),
    )


def _read_layers(
    entries: Sequence[Entry], request: str, limits: Limits
) -> tuple[list[Config], list[Config], list[Fault]]:
    """The class's layers, the claim's, and what `limits` forbids in the claim's.

    Raises ConfigError if a layer is invalid.
    """
    indexes = [index for index, entry in enumerate(entries) if covers(entry.requests, request)]
    indexes.sort(key=lambda index: entries[index].source != "FromClass")
    class_layers: list[Config] = []
    claim_layers: list[Config] = []
    faults: list[Fault] = []
    forbidden: list[Fault] = []
    for index in indexes:
        entry = entries[index]
        is_of_class = entry.source == "FromClass"
        origin = _origin(entries, index) if len(indexes) > 1 or is_of_class else ""
        layer, invalid = examine(entry.parameters, earlier=class_layers + claim_layers)
        if is_of_class:
            class_layers.append(layer)
        else:
            claim_layers.append(layer)
            of_class = merge(*class_layers)
            for setting in settings_of(Config):
                invalid += setting.claim_faults(layer, of_class)
            forbidden += (
                replace(fault, origin=origin, entry=index) for fault in limits.faults(layer)
            )
        faults += (replace(fault, origin=origin, entry=index) for fault in invalid)
    if faults:
        raise ConfigError(faults + forbidden)
    return class_layers, claim_layers, forbidden


def _without_requests(of_claim: Config, of_class: Config) -> Config:
    """Where the class takes requests, the claim's addresses are asked of IPAM and are not fixed."""
    return ADDRESSES.replaced(of_claim, ()) if ipam.takes_requests(of_class) else of_claim


def _origin(entries: Sequence[Entry], index: int) -> str:
    source = entries[index].source
    peers = [i for i, entry in enumerate(entries) if entry.source == source]
    number = f" {peers.index(index) + 1}" if len(peers) > 1 else ""
    return f"in the {'DeviceClass' if source == 'FromClass' else 'claim'}'s config{number}"
