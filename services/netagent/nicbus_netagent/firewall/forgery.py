"""The programs that keep a pod from posing as another host. They do no I/O."""

from collections.abc import Iterator
from ipaddress import ip_network

from nicbus.config.sections.ipam import ranges_of
from nicbus.config.sections.ranges import usable_spans
from nicbus_netagent.device.settings.link_sysctls import uses_slaac
from nicbus_netagent.firewall import spans
from nicbus_netagent.firewall.interfaces import Interface
from nicbus_netagent.firewall.program import (
    ARP,
    DHCP_CLIENT,
    DHCP_SERVER,
    ETHERTYPE,
    ICMPV6,
    IPV4,
    IPV6,
    ON_LINK_HOPS,
    PASS,
    PAYLOAD,
    UDP,
    Cause,
    Field,
    Program,
    Rule,
    dhcp_request,
    has,
    lacks,
    plain_udp,
    rule,
)
from nicbus_netagent.firewall.spans import Spans

_VLAN_TAGS, _TAG_BYTES, _MOST_TAGS = (0x8100, 0x88A8), 4, 2
_SNAP = 0xAAAA03_000000  # Some hosts take IP and ARP behind this 802.2 header.
_ARP_SIZES, _ARP_MAC, _ARP_ADDRESS = 4, 8, 14  # Offsets, as are the next two lines.
_NEXT, _HOPS, _SOURCE, _BODY = 6, 7, 8, 40
_TARGET, _AFTER_FRAGMENT = _BODY + 8, _BODY + 8
_HOP_BY_HOP, _FRAGMENT = 0, 44
_EXTENSIONS = (_HOP_BY_HOP, 43, _FRAGMENT, 51, 60)
_DISCOVERY = range(133, 138)
_ROUTER_SOLICITATION, _ROUTER_ADVERTISEMENT, _SOLICITATION, _ADVERTISEMENT, _REDIRECT = _DISCOVERY
_DHCPV6_CLIENT, _DHCPV6_SERVER, _RELAY_REPLY = 546, 547, 13
_LINK_LOCAL = 0xFE80 << 48
# A tc program has 4,096 instructions. Past these, a pool's smallest holes are guarded too.
_MOST_SPANS_FOR_TC = {4: 64, 6: 6}

_DROP = rule(then=Cause.FORGERY)


def program(interface: Interface, *, is_for_tc: bool) -> Program:
    """Empty where there is nothing to guard."""
    choices = {config.spoof_check for config in interface.configs}
    if not interface.is_guarded or choices <= {False}:
        return {}
    own, others = {}, {}
    for version in (4, 6):
        own[version] = spans.of_addresses(interface.addresses, version)
        guarded = spans.merged(_guarded(interface, version))
        if is_for_tc:
            guarded = spans.coarsened(guarded, _MOST_SPANS_FOR_TC[version])
        others[version] = spans.without(guarded, own[version])
    if True in choices:
        return _only_as_itself(interface, own, others[6])
    return _not_as(others[4], others[6]) if any(others.values()) else {}


def _guarded(interface: Interface, version: int) -> Iterator[tuple[int, int]]:
    """The addresses of its network's gateways and pools."""
    yield from spans.of_addresses(interface.gateways, version)
    for owner in interface.owners:
        allocation = owner.allocation
        ranges = {*ranges_of(allocation.config), *allocation.network_ranges}
        named = [*(source.gateway for source in ranges), *allocation.network_gateways]
        for pools in interface.newer_pools:
            ranges.update(pools.ranges)
            named += pools.gateways
        yield from spans.of_addresses(filter(None, named), version)
        for source in ranges:
            if source.subnet and ip_network(source.subnet).version == version:
                yield from ((run.start, run.stop - 1) for run in usable_spans(source))


def _other_protocols(at: int) -> list[Rule]:
    """How a chain ends that has dealt with IP and ARP. The frame's type is `at` this offset."""
    snap = Field(at, 2, ((0, 1500),)), has(at + 2, 6, _SNAP)
    return [rule(*snap, then=Cause.FORGERY), rule(lacks(at, 2, ARP)), _DROP]


def _not_as(ipv4: Spans, ipv6: Spans) -> Program:
    """Keeps ARP and neighbour discovery from speaking for these addresses.

    A tag is no way round, as hosts and switches take that of VLAN 0 or of the native VLAN off.
    """
    chains: Program = {}
    for tags in range(_MOST_TAGS + 1):
        at, start = ETHERTYPE + tags * _TAG_BYTES, PAYLOAD + tags * _TAG_BYTES
        inner = f"tags{tags + 1}" if tags < _MOST_TAGS else Cause.FORGERY
        sender = Field(start + _ARP_ADDRESS, 4, ipv4, negate=True)
        chains[f"tags{tags}"] = [
            rule(has(at, 2, IPV4)),
            *([rule(has(at, 2, IPV6), then=f"ipv6_{tags}")] if ipv6 else []),
            rule(has(at, 2, ARP), has(start + _ARP_SIZES, 2, 0x0604), *([sender] if ipv4 else [])),
            *(rule(has(at, 2, tag), then=inner) for tag in _VLAN_TAGS),
            *_other_protocols(at),
        ]
        if ipv6:
            chains[f"ipv6_{tags}"] = _discovery_not_as(start, ipv6)
    return chains


def _discovery_not_as(start: int, addresses: Spans) -> list[Rule]:
    is_icmp, kind = has(start + _NEXT, 1, ICMPV6), start + _BODY
    source, target = (Field(start + at, 16, addresses, negate=True) for at in (_SOURCE, _TARGET))
    return [
        rule(lacks(start + _HOPS, 1, ON_LINK_HOPS)),
        rule(lacks(start + _NEXT, 1, ICMPV6, *_EXTENSIONS)),
        rule(is_icmp, lacks(kind, 1, *_DISCOVERY)),
        rule(is_icmp, lacks(kind, 1, _ADVERTISEMENT, _REDIRECT), source),
        rule(is_icmp, source, target),
        rule(is_icmp, then=Cause.FORGERY),
        *_extended(start, hidden=(ICMPV6,)),
        _DROP,
    ]


def _extended(start: int, *, hidden: tuple[int, ...]) -> list[Rule]:
    """Passes a packet with an extension header, unless that may hide one of these protocols.

    No host puts neighbour discovery behind one, so the chain of headers need not be walked.
    """
    is_fragment, second = has(start + _NEXT, 1, _FRAGMENT), start + _BODY
    return [
        rule(lacks(second, 1, *hidden, *_EXTENSIONS)),
        rule(is_fragment, lacks(second + 2, 2, 0, mask=0xFFF8)),  # The first fragment decides.
        rule(is_fragment, has(second, 1, ICMPV6), lacks(start + _AFTER_FRAGMENT, 1, *_DISCOVERY)),
    ]


def _only_as_itself(interface: Interface, own: dict[int, Spans], others: Spans) -> Program:
    """`spoofCheck: true`. `others` has the IPv6 addresses that SLAAC gives no right to."""
    macs = spans.of_numbers(*_macs(interface))
    arp = (
        has(PAYLOAD + _ARP_SIZES, 2, 0x0604),
        Field(PAYLOAD + _ARP_MAC, 6, macs),
        Field(PAYLOAD + _ARP_ADDRESS, 4, spans.merged([(0, 0), *own[4]])),
    )
    ipv4_source = PAYLOAD + 12
    return {
        "frame": [
            rule(Field(6, 6, macs, negate=True), then=Cause.FORGERY),
            rule(has(ETHERTYPE, 2, IPV4), then="ipv4"),
            rule(has(ETHERTYPE, 2, IPV6), then="ipv6"),
            rule(has(ETHERTYPE, 2, ARP), *arp),
            *(rule(has(ETHERTYPE, 2, tag), then=Cause.FORGERY) for tag in _VLAN_TAGS),
            *_other_protocols(ETHERTYPE),
        ],
        "ipv4": [
            *([rule(Field(ipv4_source, 4, own[4]), then="own_ipv4")] if own[4] else []),
            rule(has(ipv4_source, 4, 0), *dhcp_request()),
            _DROP,
        ],
        "own_ipv4": [
            rule(lacks(PAYLOAD + 9, 1, UDP)),
            rule(*plain_udp(), lacks(36, 2, DHCP_SERVER, DHCP_CLIENT)),
            rule(lacks(PAYLOAD + 6, 2, 0, mask=0x1FFF)),  # The first fragment decides.
            rule(*dhcp_request()),
            _DROP,
        ],
        **_ipv6_only_as_itself(interface, own[6], others),
    }


def _ipv6_only_as_itself(interface: Interface, own: Spans, others: Spans) -> Program:
    has_any_prefix = any(uses_slaac(config.interface) is not False for config in interface.configs)

    def if_own(at: int, *tests: Field, then: str = PASS) -> Iterator[Rule]:
        if own:
            yield rule(*tests, Field(at, 16, own), then=then)
        if not has_any_prefix:
            prefix = [has(at, 8, _LINK_LOCAL)]
        else:
            prefix = [Field(at, 16, others, negate=True)] if others else []
        for identifier in _identifiers(interface, at + 8):
            yield rule(*tests, *identifier, *prefix, then=then)

    first, body, hops = PAYLOAD + _NEXT, PAYLOAD + _BODY, PAYLOAD + _HOPS
    is_icmp, is_udp, from_nobody = has(first, 1, ICMPV6), has(first, 1, UDP), has(22, 16, 0)
    is_report = has(first, 1, _HOP_BY_HOP), has(body, 1, ICMPV6), has(hops, 1, 1)  # For MLD.
    dhcp_ports = _DHCPV6_CLIENT, _DHCPV6_SERVER
    fragment_port = PAYLOAD + _AFTER_FRAGMENT + 2
    return {
        "ipv6": [
            *if_own(PAYLOAD + _SOURCE, then="own_ipv6"),
            rule(from_nobody, is_icmp, has(body, 1, _ROUTER_SOLICITATION, _SOLICITATION)),
            rule(from_nobody, *is_report),
            _DROP,
        ],
        "own_ipv6": [
            rule(lacks(first, 1, ICMPV6, UDP, *_EXTENSIONS)),
            rule(is_udp, lacks(body + 2, 2, *dhcp_ports)),
            rule(is_udp, has(body + 2, 2, _DHCPV6_SERVER), lacks(body + 8, 1, _RELAY_REPLY)),
            rule(is_icmp, lacks(body, 1, _ROUTER_ADVERTISEMENT, _ADVERTISEMENT, _REDIRECT)),
            *if_own(PAYLOAD + _TARGET, is_icmp, has(body, 1, _ADVERTISEMENT)),
            rule(has(first, 1, ICMPV6, UDP), then=Cause.FORGERY),
            rule(*is_report),
            rule(has(first, 1, _FRAGMENT), has(body, 1, UDP), lacks(fragment_port, 2, *dhcp_ports)),
            *_extended(PAYLOAD, hidden=(ICMPV6, UDP)),
            _DROP,
        ],
    }


def _identifiers(interface: Interface, at: int) -> Iterator[tuple[Field, ...]]:
    """Tests for the lower half of an address that the kernel makes from the interface's MAC."""
    is_ipvlan = any(link.kind == "ipvlan" for _, link in interface.ports)
    for mac in _macs(interface):
        if is_ipvlan:  # It shares the MAC, so the kernel puts a number of its own in the middle.
            maker = has(at, 2, mac >> 32), has(at + 2, 1, mac >> 24 & 0xFF)
            yield *maker, has(at + 5, 1, mac >> 16 & 0xFF), has(at + 6, 2, mac & 0xFFFF)
        else:
            yield (has(at, 8, (mac >> 24 << 40 | 0xFFFE << 24 | mac & 0xFFFFFF) ^ 2 << 56),)


def _macs(interface: Interface) -> list[int]:
    return [int(mac.replace(":", ""), 16) for mac in interface.macs]
