"""Where the interface's addresses come from: the config itself, DHCP, IPAM, a profile or nowhere.

The rules here keep a config to one of those sources, and a claim to its class's source.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple, get_args

from nicbus.config import lists, value_types
from nicbus.config.faults import Fault
from nicbus.config.fields import stated
from nicbus.config.forms import MAX_ITEMS, Choice, Flag, ListOf
from nicbus.config.sections import ipam, ranges
from nicbus.config.sections.ipam import IPAM
from nicbus.config.setting import Layers, Override, S, Section, Setting

Addressing = Literal["Static", "DHCP", "Unnumbered"]

_CLASS_HAS_IPAM = "leave it out, as the DeviceClass sets ipam and so a claim can't choose addresses"


def uses_dhcp(config: Section) -> bool:
    return bool(DHCP.of(config)) or ADDRESSING.of(config) == "DHCP"


def unnumbered(config: S) -> S:
    """The config, with an interface that asks for no address."""
    config = ADDRESSES.replaced(ADDRESSING.replaced(config, "Unnumbered"), ())
    return DHCP_DEFAULT_ROUTE.replaced(DHCP.replaced(config, None), None)


def _rules_out_static(config: Section) -> bool:
    return bool(DHCP.of(config)) or ADDRESSING.of(config) in ("DHCP", "Unnumbered")


def _rules_out_dhcp(config: Section) -> bool:
    return DHCP.of(config) is False or ADDRESSING.of(config) in ("Static", "Unnumbered")


def _static_sources(config: Section) -> Iterator[tuple[str, object]]:
    """The path and value of each field that gives static addresses."""
    if addresses := ADDRESSES.of(config):
        yield ADDRESSES.path, addresses
    if sources := ipam.ranges_of(config):
        yield "ipam.ranges", sources


class _Statement(NamedTuple):
    """A field that says where the addresses come from, and the modes that agree with it."""

    field: str
    value: object
    modes: set[Addressing]


def _statements(config: Section) -> Iterator[_Statement]:
    if (dhcp := DHCP.of(config)) is not None:
        yield _Statement(DHCP.path, dhcp, {"DHCP"} if dhcp else {"Static", "Unnumbered"})
    if mode := ADDRESSING.of(config):
        yield _Statement(ADDRESSING.path, mode, {mode})
    if DHCP_DEFAULT_ROUTE.of(config):
        yield _Statement(DHCP_DEFAULT_ROUTE.path, True, {"DHCP"})
    for field, value in _static_sources(config):
        yield _Statement(field, value, {"Static"})


class _Addressing(Setting[Addressing | None]):
    must_equal_class = False

    def claim_faults(self, layer: Section, of_class: Section) -> Iterator[Fault]:
        if not ipam.ranges_of(of_class):
            return
        for setting in (PROFILE, DHCP, IPAM):
            if setting.of(layer):
                yield setting.fault(layer, _CLASS_HAS_IPAM)
        if self.of(layer) not in (None, "Static"):
            yield self.fault(layer, _CLASS_HAS_IPAM)

    def conflicts(self, config: Section) -> Iterator[Fault]:
        mode, dhcp = self.of(config), DHCP.of(config)
        if mode and dhcp is not None and dhcp != (mode == "DHCP"):
            yield DHCP.fault(config, f"leave it out, as interface.addressing is {mode}")
        if not _rules_out_static(config):
            return
        if dhcp:
            remedy = "leave it out, or set interface.dhcp to false"
        else:
            remedy = f"leave it out, or change interface.addressing from {mode} to Static"
        for field, value in _static_sources(config):
            yield Fault(field, value, remedy)

    def give_way(self, earlier: S, later: Section) -> S:
        if DHCP.of(later) or self.of(later):
            earlier = DHCP.replaced(self.replaced(earlier, None), None)
        if _rules_out_dhcp(later):
            earlier = DHCP_DEFAULT_ROUTE.replaced(earlier, None)
            if self.of(earlier) == "DHCP":
                earlier = self.replaced(earlier, None)
        if _rules_out_static(later):
            earlier = ipam.without_ranges(ADDRESSES.replaced(earlier, ()))
        return earlier

    def missing(self, config: Section) -> Iterator[Fault]:
        if DHCP_DEFAULT_ROUTE.of(config) and not uses_dhcp(config):
            yield DHCP_DEFAULT_ROUTE.fault(config, "leave it out, or set interface.dhcp: true")
        # A layer that chose a mode may have dropped the ranges that those options came with.
        if not (DHCP.of(config) or self.of(config)):
            yield from ipam.options_without_ranges(config)

    def with_defaults(self, config: S) -> S:
        return DHCP.replaced(self.replaced(config, "DHCP"), True) if uses_dhcp(config) else config

    def overrides(self, layers: Layers) -> Iterator[Override]:
        final = layers.final
        for field, value, modes in _statements(layers.of_claim):
            for of_class in _statements(final):
                if modes.isdisjoint(of_class.modes):
                    yield Override(field, value, of_class.field)
            agrees_with_profile = value == "Static" or (field, value) == (DHCP.path, False)
            if PROFILE.of(final) and not agrees_with_profile:
                yield Override(field, value, PROFILE.path)
        if self.of(final) == "Unnumbered" and not dict(stated(final)).get("interface.acceptRA"):
            for path, value in stated(layers.of_claim):
                if path.endswith((".acceptRA", ".autoconf")) and value not in (False, "0"):
                    yield Override(path, value, self.path)


class _Addresses(Setting[tuple[str, ...]]):
    must_equal_class = False

    def claim_faults(self, layer: Section, of_class: Section) -> Iterator[Fault]:
        if ipam.takes_requests(of_class):
            yield from ranges.request_faults(self.of(layer), ipam.ranges_of(of_class))
        elif self.of(layer) and ipam.ranges_of(of_class):
            yield self.fault(layer, f"{_CLASS_HAS_IPAM} without ipam.allowRequests")

    def with_defaults(self, config: S) -> S:
        return self.replaced(config, tuple(dict.fromkeys(self.of(config))))

    def overrides(self, layers: Layers) -> Iterator[Override]:
        """A claim adds no address to its class's, from any source."""
        final, of_claim = layers.final, layers.of_claim
        if not self.of(final):
            return
        if not set(self.of(of_claim)) <= set(self.of(final)):
            yield self.override(of_claim, self.path)
        if sources := ipam.ranges_of(of_claim):
            yield Override("ipam.ranges", sources, self.path)
        if PROFILE.of(of_claim) and not PROFILE.of(final):
            yield PROFILE.override(of_claim, self.path)


class _Dhcp(Setting[bool | None]):
    must_equal_class = False  # `interface.addressing` can say the same, and has the rule for both.


#: @field interface.addressing: It is `Static` by default. `Unnumbered` gives no address and
#: inherits none. `DHCP` and `Unnumbered` exclude `addresses` and `ipam.ranges`.
ADDRESSING = _Addressing(
    "interface.addressing", Choice(*get_args(Addressing)), "Where the addresses come from"
)
#: @field interface.addresses: With none, a moved link [inherits](#what-a-pod-inherits) the node's.
#: They are not locked, but the pod waits while another pod or host has one. The node's own
#: addresses are refused.
ADDRESSES = _Addresses(
    "interface.addresses",
    ListOf(value_types.OWN_ADDRESS, MAX_ITEMS, lists.update_by(str)),
    "Addresses, each with its length",
    synonyms=("ip", "ips", "ipaddress", "ipaddresses"),
)
#: @field interface.dhcp: It is the same as `addressing: DHCP`. It does not work on an ipvlan or on
#: IPoIB. The client identifier is `hardwareAddr` if that is set, and otherwise comes from the
#: claim's UID. nicbus uses options 1, 3, 51, 58, 59 and 121, and ignores the rest. Prepare waits 20
#: s for a lease, or 50 s on a link that was down.
DHCP = _Dhcp("interface.dhcp", Flag(), "Lease an IPv4 address")
#: @field interface.dhcpDefaultRoute: It needs DHCP, and works like [`defaultRoute`](#defaultroute).
DHCP_DEFAULT_ROUTE: Setting[bool | None] = Setting(
    "interface.dhcpDefaultRoute", Flag(), "Let the lease's router become the pod's default route"
)
#: @field profile: [The provider](../guides/providers.md) turns it into more config. The clouds' own
#: are `gce-managed`, `oke-rdma` and `alibaba-eflo-subinterface`. Prepare fails if there is no
#: provider.
PROFILE: Setting[str | None] = Setting(
    "profile", value_types.ANY_TEXT, "A name for the profile provider"
)
