"""`interface.sysctls`, and how they bear on the fields that set the same sysctls."""

import re
from collections.abc import Iterator

from nicbus.config import value_types
from nicbus.config.faults import Fault
from nicbus.config.fields import stated
from nicbus.config.forms import Schema, Text, Unfit, Variables, whole_number
from nicbus.config.setting import Layers, Override, Section, Setting

#: @field interface.sysctls: Write `IFNAME` as it stands. A key may have `ipv6` for `ipv4`, and
#: `neigh` for `conf`.
MAX_SYSCTLS = 64

_PREFIX = "interface.sysctls."
_VALUE_PATTERN = "-?[0-9]{1,20}|[0-9a-fA-F]*:[0-9a-fA-F:]{1,38}"  # stable_secret is an address.
_FIELD_OF_SYSCTL = {
    "forwarding": "interface.forwarding",
    "force_forwarding": "interface.forwarding",
    "arp_ignore": "interface.arpIgnore",
    "arp_announce": "interface.arpAnnounce",
    "arp_notify": "interface.arpNotify",
    "addr_gen_mode": "interface.addrGenMode",
    "accept_ra": "interface.acceptRA",
    "autoconf": "interface.acceptRA",
    "mtu": "interface.mtu",
}
# The values with which a link speaks only for its own addresses.
_STRICT_ARP = {"interface.arpIgnore": ("1", "2", "8"), "interface.arpAnnounce": ("2",)}


def _name(text: str) -> str:
    name = text.replace("/", ".")
    match = re.fullmatch(r"net\.ipv[46]\.(?:conf|neigh)\.([^.]+)\.[a-z0-9_]{1,64}", name)
    if match and match[1] == "IFNAME":
        return name
    if match and match[1] not in value_types.RESERVED_NAMES:
        raise Unfit(f"write IFNAME in place of {match[1]}")
    if name.startswith("net."):
        raise Unfit("it is not one link's, so set it in the pod's securityContext.sysctls")
    raise ValueError(text)


def _value(text: str) -> str:
    if not re.fullmatch(_VALUE_PATTERN, text):
        raise ValueError(text)
    return text


class _NumericText(Text):
    """Text that is mostly a number, and so may be written as one."""

    def read(self, value: object) -> str | None:
        number = int(value) if isinstance(value, bool) else whole_number(value)
        return super().read(value if number is None else str(number))

    def schema(self) -> Schema:
        return {**super().schema(), "type": ["string", "integer", "boolean"]}


SYSCTL_NAME = Text(_name, "a link's sysctl, as in net.ipv4.conf.IFNAME.arp_filter")
SYSCTL_VALUE = _NumericText(_value, "a whole number", pattern=_VALUE_PATTERN)


def _field_for(path: str) -> str | None:
    """The field that does what the sysctl at this path of a config does, if any."""
    return _FIELD_OF_SYSCTL.get(path.rpartition(".")[2]) if path.startswith(_PREFIX) else None


def _disagree(sysctl_value: object, field_value: object) -> bool:
    if isinstance(field_value, bool):
        return (sysctl_value != "0") != field_value
    return sysctl_value != str(field_value)


class _Sysctls(Setting[dict[str, str] | None]):
    def overrides(self, layers: Layers) -> Iterator[Override]:
        """A claim's sysctl may not undo a class's field, nor its field a class's sysctl."""
        if not self.of(layers.merged):
            return
        final_values = dict(stated(layers.final))
        for path, value in stated(layers.of_claim):
            if path in final_values:
                continue
            for class_path, class_value in final_values.items():
                if _field_for(path) == class_path and _disagree(value, class_value):
                    yield Override(path, value, class_path)
                if _field_for(class_path) == path and _disagree(class_value, value):
                    yield Override(path, value, class_path)

    def risks(self, of_claim: Section) -> Iterator[Fault]:
        for name, text in (self.of(of_claim) or {}).items():
            if ".proxy_arp" in name and text not in ("", "0"):
                rule = "only a DeviceClass may let a pod answer for other hosts' addresses"
                yield Fault(_PREFIX + name, text, f"leave it out, as {rule}")
        # With loose ARP, a link would speak for the addresses of its pod's other links.
        for path, value in stated(of_claim):
            strict = _STRICT_ARP.get(_field_for(path) or path)
            if strict and str(value) not in ("", *strict):
                rule = "only a DeviceClass may let a link answer for other links' addresses"
                yield Fault(path, value, f"use {strict[0]} or leave it out, as {rule}")


SYSCTLS = _Sysctls(
    "interface.sysctls",
    Variables(SYSCTL_NAME, SYSCTL_VALUE, MAX_SYSCTLS),
    "The link's own sysctls, as in net.ipv4.conf.IFNAME.arp_filter",
    synonyms=("sysctl",),
)
