"""What DeviceClasses say, as they are now and as an allocation has copied them."""

import contextlib
import functools
import hashlib
from collections.abc import Iterable

import msgspec

from nicbus.config import parse
from nicbus.config.faults import ConfigError
from nicbus.config.model import Config
from nicbus.config.select import covers
from nicbus.kube.claims import Claim
from nicbus.kube.device_classes import ConfigEntry, DeviceClass
from nicbus.networks import reserved


def config_of(entries: Iterable[ConfigEntry]) -> Config:
    """As much of a class's config as can be read. It raises nothing."""
    parameters = (entry.own_parameters for entry in entries)
    return _read(tuple(raw for raw in parameters if raw is not None))


@functools.lru_cache(maxsize=256)
def _read(parameters: tuple[bytes, ...]) -> Config:
    try:
        return reserved.read_class([parse.decode(raw) for raw in parameters])
    except ConfigError:  # It is too large or too deep to be a config.
        return Config()


def allocated_entries(claim: Claim, request: str) -> list[ConfigEntry]:
    """The config of the request's class, as the class was when the claim was allocated."""
    entries = claim.status.allocation.devices.config if claim.status.allocation else ()
    return [
        entry
        for entry in entries
        if entry.source == "FromClass" and covers(entry.requests, request)
    ]


def digest_of(entries: Iterable[ConfigEntry]) -> str:
    """The same for a class's config and for the copy of it that an allocation has."""
    hashed = hashlib.sha256()
    for parameters in filter(None, (entry.own_parameters for entry in entries)):
        # A config that can't be read was never prepared, so its digest does not matter.
        with contextlib.suppress(ConfigError):
            hashed.update(msgspec.json.encode(parse.decode(parameters), order="sorted"))
    return hashed.hexdigest()[:16]


def differ_only_in_users(old: Iterable[ConfigEntry], new: Iterable[ConfigEntry]) -> bool:
    """Whether an edit left all but `namespaces` and `perNamespace`, which configure no device."""

    def rest(entries: Iterable[ConfigEntry]) -> list[object]:
        parameters = filter(None, (entry.own_parameters for entry in entries))
        layers = [msgspec.json.decode(raw) for raw in parameters]
        for layer in (layer for layer in layers if isinstance(layer, dict)):
            layer.pop("namespaces", None)
            if isinstance(layer.get("ipam"), dict):
                layer["ipam"].pop("perNamespace", None)
        return layers

    try:
        return rest(old) == rest(new)
    except (msgspec.DecodeError, RecursionError):
        return False


class Spaces:
    """Which address space each class has now: its network's name, or "" for the shared one.

    A lock stays in the space that its class had when the lock was made. So after a network is
    named, renamed or left unnamed, its pods' addresses are in several spaces.
    """

    def __init__(self, classes: Iterable[DeviceClass]) -> None:
        self._by_class = {
            device_class.metadata.name: config_of(device_class.spec.config).network or ""
            for device_class in classes
        }

    def now(self, device_class: str, space: str) -> str:
        """The space of an address that was given through this class, in `space`."""
        return self._by_class.get(device_class, space)

    def may_meet(self, device_class: str, space: str, other_class: str, other_space: str) -> bool:
        """Whether two interfaces may be on one network.

        If the other's class is unknown or deleted, this class may have taken its place.
        """
        if space == other_space or other_class not in self._by_class:
            return True
        return self._by_class[other_class] in (space, self.now(device_class, space))
