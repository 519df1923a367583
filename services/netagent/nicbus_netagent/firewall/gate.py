"""What keeps a packet socket, which passes by the IP hooks and the qdisc, within the rules."""

from nicbus_netagent.firewall import spans
from nicbus_netagent.firewall.interfaces import Interface
from nicbus_netagent.firewall.program import (
    ARP,
    ETHERTYPE,
    ICMPV6,
    IPV4,
    IPV6,
    ON_LINK_HOPS,
    PASS,
    PAYLOAD,
    Cause,
    FasterThan,
    Field,
    Program,
    Stamped,
    dhcp_request,
    has,
    rule,
)

_BOND_PROTOCOLS = (0x8809, 0x0060)  # LACP, and what balance-alb teaches its switch with.
_SOLICITATION, _ADVERTISEMENT = 135, 136
_HEADROOM = 1.1  # So that the qdisc, and not this limit, is what ordinary traffic meets.
_FASTEST_BYTES_PER_S = 16 * 10**9  # More would overflow the kernel's token bucket.


def _entry(program: Program) -> str:
    return next(iter(program), PASS)


def for_policy(interface: Interface, rest: Program) -> Program:
    """`rest`, for only the frames that an egress policy has allowed or that it always allows."""
    if not interface.has_egress_policy:
        return rest
    then = _entry(rest)
    discovery = (
        has(ETHERTYPE, 2, IPV6),
        has(PAYLOAD + 6, 2, ICMPV6 << 8 | ON_LINK_HOPS),
        has(PAYLOAD + 40, 1, _SOLICITATION, _ADVERTISEMENT),
    )
    rules = [rule(Stamped(), then=then), rule(*discovery, then=then)]
    rules += (rule(has(ETHERTYPE, 2, kind), then=then) for kind in (ARP, *_BOND_PROTOCOLS))
    if any(config.interface.dhcp for config in interface.configs):
        servers = (device.lease.server for device in interface.devices if device.lease)
        to_server = Field(PAYLOAD + 16, 4, spans.of_addresses(["255.255.255.255", *servers], 4))
        rules.append(rule(has(ETHERTYPE, 2, IPV4), *dhcp_request(), to_server, then=then))
    return {"policy": [*rules, rule(then=Cause.PACKET_SOCKET)], **rest}


def for_rate(bits_per_s: int, rest: Program) -> Program:
    """`rest`, for only the frames that are within the link's egress limit."""
    bytes_per_s = int(bits_per_s * _HEADROOM / 8) + 1
    if not bits_per_s or bytes_per_s > _FASTEST_BYTES_PER_S:
        return rest
    return {
        "limit": [rule(FasterThan(bytes_per_s), then=Cause.RATE), rule(then=_entry(rest))],
        **rest,
    }
