"""What the operator's flags keep a claim's config from doing."""

from collections.abc import Iterator, Sequence
from ipaddress import ip_interface, ip_network
from typing import NamedTuple

from nicbus.config.addresses import Network
from nicbus.config.faults import Fault
from nicbus.config.fields import stated, walk
from nicbus.config.model import Config

NO_FIELDS = "none"


class Limits(NamedTuple):
    """--claim-fields and --reserved-subnets."""

    fields: tuple[str, ...] = ()  # Empty for all.
    reserved: tuple[Network, ...] = ()

    @classmethod
    def of(cls, fields: Sequence[str], subnets: Sequence[str]) -> "Limits":
        """Raises ValueError."""
        outside_lists = {path for path, _ in walk(Config) if "[]" not in path}
        for field in fields:
            if field not in outside_lists and field != NO_FIELDS:
                remedy = "use fields of the config, as in interface.name, or none"
                raise ValueError(f"--claim-fields has {field!r}: {remedy}")
        return cls(tuple(fields), tuple(ip_network(subnet, strict=False) for subnet in subnets))

    def faults(self, layer: Config) -> Iterator[Fault]:
        """What the flags forbid in one of a claim's own configs."""
        if allowed := tuple(f"{field}." for field in self.fields):
            for path, value in stated(layer):
                if not f"{path}.".startswith(allowed):
                    rule = f"--claim-fields lets a claim set only: {', '.join(self.fields)}"
                    yield Fault(path, value, f"leave it out, as {rule}")
        for cidr in filter(None, layer.interface.addresses):
            if subnet := self.reserving(cidr):
                remedy = f"use another, as --reserved-subnets has {subnet}"
                yield Fault("interface.addresses", cidr, remedy)

    def reserving(self, cidr: str) -> str:
        """The reserved subnet that the address is in, if any."""
        ip = ip_interface(cidr).ip
        return next((str(subnet) for subnet in self.reserved if ip in subnet), "")


NO_LIMITS = Limits()
