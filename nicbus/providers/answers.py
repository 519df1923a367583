"""What a provider says about a device, the ways it can fail to, and the checks on what it says."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from nicbus.base.attributes import Attribute, Version
from nicbus.bus.messages import Device
from nicbus.config.faults import Fault, child

MAX_ATTRIBUTES = 32
MAX_VALUE_BYTES = 64
MAX_DOMAIN = 63

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_DOMAIN = re.compile(rf"{_LABEL}(\.{_LABEL})*")
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,31}")
_NUMBER = r"(0|[1-9][0-9]{0,18})"
_PRERELEASE = r"(0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
_SEMVER = re.compile(
    rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(-{_PRERELEASE}(\.{_PRERELEASE})*)?"
    r"(\+[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)?"
)


class ProviderError(Exception):
    """A call gave nothing usable. The message names the call and the cause."""


class Unreachable(ProviderError):
    """No connection could be had, or it broke."""


class Silent(ProviderError):
    """The answer did not come in time."""


class BadAnswer(ProviderError):
    """The answer came, and is too large or not of the agreed form."""


class BadStatus(ProviderError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status

    @property
    def may_pass(self) -> bool:
        return self.status in (408, 409, 410, 429) or (self.status >= 500 and self.status != 501)


class Identity(NamedTuple):
    """The fields of a device that a provider's answer may depend on."""

    name: str
    if_name: str
    mac: str
    pci_address: str
    driver: str
    rdma_device: str
    ipv6_gateway: str

    @property
    def hardware(self) -> tuple[str, str, str]:
        """While this stays the same, an earlier answer serves until there is a new one."""
        return self.name, self.mac, self.pci_address

    @classmethod
    def of(cls, device: Device) -> "Identity":
        return cls(
            device.name,
            device.if_name,
            device.mac,
            device.pci_address,
            device.driver,
            device.rdma_device,
            device.ipv6_gateway,
        )


def admit(given: Mapping[str, Attribute], faults: list[Fault]) -> dict[str, Attribute]:
    """Keep the attributes that the API server will take, as any other would block a slice.

    A long value is dropped, not cut: two cut ids could be equal and match in a constraint.
    """
    kept: dict[str, Attribute] = {}
    for name, value in given.items():
        if remedy := _name_remedy(name) or _value_remedy(value):
            shown = value.version if isinstance(value, Version) else value
            faults.append(Fault(child("", name), shown, remedy))
        else:
            kept[name if "/" in name else f"dra.net/{name}"] = value
    return kept


def _name_remedy(name: str) -> str:
    domain, slash, identifier = name.rpartition("/")
    if slash and not (len(domain) <= MAX_DOMAIN and _DOMAIN.fullmatch(domain)):
        return f"begin its name with a lower-case DNS domain of at most {MAX_DOMAIN} characters"
    if not _IDENTIFIER.fullmatch(identifier):
        return "end its name with 1 to 32 letters, digits and _, the first not a digit"
    return ""


def _value_remedy(value: Attribute) -> str:
    match value:
        case str(text) | Version(version=text) if len(text.encode()) > MAX_VALUE_BYTES:
            return f"use at most {MAX_VALUE_BYTES} bytes"
        case Version(version=text) if not _SEMVER.fullmatch(text):
            return "use a semantic version such as 1.2.3"
        case int() if not -(2**63) <= value < 2**63:
            return "use a number that fits in 64 bits"
    return ""
