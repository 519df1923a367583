"""`verify`: what must work before the pod starts, and whose fault it is if it does not."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import msgspec

from nicbus.config.faults import Fault
from nicbus.config.fields import Synonyms
from nicbus.config.forms import Flag, Object, Scalar, Schema, Unfit, whole_number
from nicbus.config.sections.addressing import ADDRESSES, ADDRESSING, DHCP, PROFILE
from nicbus.config.sections.bond import BOND
from nicbus.config.sections.default_route import DEFAULT_ROUTE
from nicbus.config.sections.ipam import IPAM
from nicbus.config.sections.link import HARDWARE_ADDR, MTU
from nicbus.config.sections.neighbors import NEIGHBORS
from nicbus.config.sections.ranges import GATEWAY_SYNONYMS
from nicbus.config.sections.routes import ROUTES
from nicbus.config.sections.rules import RULES
from nicbus.config.sections.sysctls import SYSCTLS
from nicbus.config.sections.vrf import VRF
from nicbus.config.setting import Section, Setting

_PINGS = ("gateway", "mtu")
# With any of these, a claim can make a ping fail on a sound device.
_AFFECT_PINGS: tuple[Setting[Any], ...] = (
    *(ADDRESSES, ADDRESSING, DHCP, PROFILE, IPAM),
    *(ROUTES, RULES, NEIGHBORS, VRF, DEFAULT_ROUTE),
    *(BOND, SYSCTLS, HARDWARE_ADDR),
)


class _Speed(Scalar):
    """A speed in Mbit/s. A number with no unit is that already."""

    expected = "a speed in bits per second with M, G or T, as in 200G"
    PATTERN = r"([0-9]{1,7}(?:\.[0-9]{1,3})?) ?(?:([MmGgTt])(?:b|bps|b/s|bit|bit/s|bE)?)?"
    UNITS: Mapping[str, int] = {"m": 1, "g": 1000, "t": 10**6}

    def read(self, value: object) -> int | None:
        if isinstance(value, str) and not value.strip():
            return None
        text = value.strip() if isinstance(value, str) else str(whole_number(value))
        if match := re.fullmatch(self.PATTERN, text):
            mbps = round(float(match[1]) * self.UNITS[(match[2] or "m").lower()])
            if 0 < mbps < 10**7:
                return mbps
        raise Unfit(f"use {self.expected}")

    def schema(self) -> Schema:
        return {
            "type": ["integer", "string"],
            "minimum": 1,
            "pattern": rf"^\s*({self.PATTERN})?\s*$",
        }


class Verify(Section, frozen=True):
    #: @field verify.gateway: It has 1.2 s. The first four gateways on the link are checked, from
    #: the ranges, the lease and the routes. With no gateway, or with `Unnumbered`, the config is
    #: refused.
    gateway: Annotated[bool | None, Flag(), "The gateway must answer a ping", GATEWAY_SYNONYMS] = (
        None
    )
    #: @field verify.mtu: The ping must be unfragmented both ways.
    mtu: Annotated[bool | None, Flag(), "The gateway must answer a ping of the full MTU"] = None
    #: @field verify.minSpeed: `2.5Gb/s` is accepted too, and a bare number is in Mbit/s.
    min_speed: Annotated[
        int | None, _Speed(), "The link must be this fast, as in 200G", Synonyms("speed")
    ] = None

    @property
    def checks(self) -> tuple[str, ...]:
        """The keys of the checks that are asked for."""
        return tuple(key for key, value in msgspec.to_builtins(self).items() if value)


class _Verify(Setting[Verify | None]):
    def missing(self, config: Section) -> Iterator[Fault]:
        if ADDRESSING.of(config) == "Unnumbered":
            for key in _checks_of(config):
                if key in _PINGS:
                    yield Fault(f"verify.{key}", True, "leave it out, as a ping needs an address")


#: @field verify: The checks are repeated each `--verify-interval` while the pod runs. A failure
#: taints the device only if the check is the class's and the claim has no part in it. A claim has a
#: part by setting that check, the MTU, addresses, routes, rules, neighbours, a VRF, a bond, sysctls
#: or the MAC. See [the guide](../guides/verify.md).
VERIFY = _Verify("verify", Object(Verify), "What must work before the pod starts")


def _checks_of(config: Section) -> tuple[str, ...]:
    verify = VERIFY.of(config)
    return verify.checks if verify else ()


def class_checks(config: Section, of_claim: Section) -> tuple[str, ...]:
    """The merged config's checks that the claim has no part in. Only these may taint a device."""
    shaped_by_claim = set(_checks_of(of_claim))
    if MTU.of(of_claim):
        shaped_by_claim.add("mtu")
    if any(setting.of(of_claim) for setting in _AFFECT_PINGS):
        shaped_by_claim.update(_PINGS)
    return tuple(key for key in _checks_of(config) if key not in shaped_by_claim)
