"""What the operator's flags keep a claim's config from doing."""

from collections.abc import Iterator, Sequence
from ipaddress import IPv4Network, IPv6Network, ip_interface, ip_network
from typing import NamedTuple

import msgspec

from nicbus.config.faults import Fault
from nicbus.config.fields import fields_of
from nicbus.config.forms import Object
from nicbus.config.model import Config
from nicbus.config.sections.ranges import Range
from nicbus.networks.pool import Pool

NO_FIELDS = "none"
_BY_KEY = ("env", "interface.sysctls", "ethtool.features", "ethtool.privateFlags")


def paths(section: type[msgspec.Struct] = Config, prefix: str = "") -> Iterator[str]:
    """Every field that is not inside a list."""
    for key, field in fields_of(section).items():
        yield prefix + key
        if isinstance(field.form, Object):
            yield from paths(field.form.section, f"{prefix}{key}.")


def stated(section: msgspec.Struct, prefix: str = "") -> Iterator[tuple[str, object]]:
    """The path and value of each field that is set."""
    for key, field in fields_of(type(section)).items():
        value, path = getattr(section, field.attribute), prefix + key
        if isinstance(value, msgspec.Struct):
            inner = list(stated(value, f"{path}."))
            # A block such as `macvlan: {}` sets the type by being there.
            yield from inner or [(path, value)] * (prefix == "interface.")
        elif path in _BY_KEY and value:
            yield from ((f"{path}.{name}", text) for name, text in value.items())
        elif value is not None and (value not in ((), {}) or key == "defaultRoute"):
            yield path, value


class Limits(NamedTuple):
    """--claim-fields and --reserved-subnets."""

    fields: tuple[str, ...] = ()  # Empty for all.
    reserved: tuple[IPv4Network | IPv6Network, ...] = ()

    @classmethod
    def of(cls, fields: Sequence[str], subnets: Sequence[str]) -> "Limits":
        """Raises ValueError."""
        for unknown in (one for one in fields if one not in (*paths(), NO_FIELDS)):
            remedy = "use fields of the config, as in interface.name, or none"
            raise ValueError(f"--claim-fields has {unknown!r}: {remedy}")
        return cls(tuple(fields), tuple(ip_network(one, strict=False) for one in subnets))

    def faults(self, layer: Config) -> Iterator[Fault]:
        """Of a claim's own config."""
        allowed = tuple(f"{one}." for one in self.fields)
        for path, value in stated(layer) if allowed else ():
            if not f"{path}.".startswith(allowed):
                rule = f"--claim-fields lets a claim set only: {', '.join(self.fields)}"
                yield Fault(path, value, f"leave it out, as {rule}")
        for cidr in filter(None, layer.interface.addresses):
            if subnet := self.reserving(cidr):
                yield Fault(
                    "interface.addresses", cidr, f"use another, as --reserved-subnets has {subnet}"
                )

    def reserving(self, cidr: str) -> str:
        """The reserved subnet that the address is in, if any."""
        ip = ip_interface(cidr).ip
        return next((str(subnet) for subnet in self.reserved if ip in subnet), "")

    def range_faults(self, ranges: Sequence[Range]) -> Iterator[Fault]:
        """Of a claim's own ranges, as they are on its device."""
        for source in ranges:
            for subnet in filter(Pool(source).overlaps, self.reserved):
                remedy = f"narrow it or exclude {subnet}, which --reserved-subnets has"
                yield Fault("ipam.ranges", source.subnet, remedy)
