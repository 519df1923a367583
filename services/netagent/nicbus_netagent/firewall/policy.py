"""A pod's network policy as an nftables table. It does no I/O.

Every packet is judged by the rules in force: a reply by those of the direction in which its
connection was opened. Conntrack only tells which packets are replies, so a connection that is no
longer allowed stops at once. The hooks see packets as they are on the wire, before any NAT of the
pod's on the way in and after it on the way out. They see a VRF's packets, and forwarded ones too.
"""

import errno
import socket
from collections.abc import Iterable, Iterator, Sequence
from ipaddress import ip_network
from typing import NamedTuple

from nicbus.bus.policy_messages import Ports, Rule
from nicbus_netagent.firewall import spans
from nicbus_netagent.firewall.for_nftables import drop
from nicbus_netagent.firewall.interfaces import Interface
from nicbus_netagent.firewall.peers import set_name
from nicbus_netagent.firewall.program import MARK_STAMP, ON_LINK_HOPS, SECURITY_STAMP, Cause
from nicbus_netagent.firewall.spans import Spans
from nicbus_netagent.kernel import nft_expressions as nft
from nicbus_netagent.kernel.nftables import POSTROUTING, PREROUTING, Hook, Intervals, Table
from nicbus_netagent.wire.ping import PING_MARK

_AFTER_CONNTRACK, _AFTER_NAT = -150, 1000
_PROTOCOLS = {"TCP": socket.IPPROTO_TCP, "UDP": socket.IPPROTO_UDP, "SCTP": socket.IPPROTO_SCTP}
_RELATED = 4
# A bit of a connection's mark. With a raw socket, a pod can have conntrack believe that any host
# has opened a connection to it, by way of loopback. Only one with this bit has earned replies.
CAME_IN = 0x20000000


def _is(key: int, value: int) -> bytes:
    return nft.meta(key) + nft.equals(bytes([value]))


def _byte(header: int, offset: int, first: int, last: int | None = None) -> bytes:
    return nft.load(header, offset, 1) + nft.between(bytes([first]), bytes([last or first]))


class _Family(NamedTuple):
    version: int
    size: int
    test: bytes
    source_at: int
    icmp: bytes
    echo: int
    echo_reply: int

    def load_address(self, *, of_source: bool) -> bytes:
        offset = self.source_at + (0 if of_source else self.size)
        return self.test + nft.load(nft.NETWORK_HEADER, offset, self.size)


_IPV4 = _Family(4, 4, _is(nft.FAMILY, socket.AF_INET), 12, _is(nft.PROTOCOL, 1), 8, 0)
_IPV6 = _Family(6, 16, _is(nft.FAMILY, socket.AF_INET6), 8, _is(nft.PROTOCOL, 58), 128, 129)
_FAMILIES = _IPV4, _IPV6
_IS_REPLY = nft.conntrack(nft.CT_DIRECTION) + nft.equals(b"\x01")


def _has_bit(bit: int) -> bytes:
    return nft.masked(nft.native(bit)) + nft.equals(bytes(4), negate=True)


def _with_bit(bit: int) -> bytes:
    return nft.masked(nft.native(~bit % 2**32), nft.native(bit))


_IS_RELATED = nft.conntrack(nft.CT_STATE) + _has_bit(_RELATED)
_CAME_IN = nft.conntrack(nft.CT_MARK) + _has_bit(CAME_IN)
_NOTE_CAME_IN = nft.conntrack(nft.CT_MARK) + _with_bit(CAME_IN) + nft.set_conntrack(nft.CT_MARK)


def _icmpv6(first: int, last: int, hops: int) -> bytes:
    kind = _byte(nft.TRANSPORT_HEADER, 0, first, last)
    return _IPV6.icmp + _IPV6.test + kind + _byte(nft.NETWORK_HEADER, 7, hops)


_ALWAYS = [
    test + nft.ACCEPT
    for test in (
        *(family.icmp + _IS_RELATED for family in _FAMILIES),  # Errors, as about the path's MTU.
        _icmpv6(133, 137, ON_LINK_HOPS),  # Neighbour discovery.
        # MLD and IGMP, without which a switch that snoops them passes no multicast.
        _icmpv6(130, 132, 1),
        _icmpv6(143, 143, 1),
        _is(nft.PROTOCOL, socket.IPPROTO_IGMP) + _IPV4.test + _byte(nft.NETWORK_HEADER, 8, 1),
    )
]


def fill(table: Table, interfaces: Iterable[Interface], *, has_egress_hook: bool) -> None:
    """Raises OSError."""
    chains = table.chains
    table.hooks["prerouting"] = Hook(PREROUTING, _AFTER_CONNTRACK)
    table.hooks["postrouting"] = Hook(POSTROUTING, _AFTER_NAT)
    table.hooks["stamp"] = Hook(POSTROUTING, _AFTER_NAT + 1)
    chains.update({name: [] for name in table.hooks})
    table.counters.update((Cause.INGRESS, Cause.EGRESS))
    for number, interface in enumerate(interfaces):
        assert interface.rules is not None
        _refuse_unfilterable(interface)
        for hook, is_inbound in (("prerouting", True), ("postrouting", False)):
            name = f"{'in' if is_inbound else 'out'}{number}"
            _add_chain(table, name, interface, is_inbound=is_inbound)
            chains[hook] += (test + nft.goto(name) for test in _link_tests(interface, is_inbound))
        if interface.rules.egress is not None:
            stamp = _stamp(has_egress_hook)
            chains["stamp"] += (test + stamp for test in _link_tests(interface, False))


def _refuse_unfilterable(interface: Interface) -> None:
    for config in interface.configs:
        if config.interface.ipvlan and config.interface.ipvlan.mode == "l3s":
            message = (
                "what an ipvlan in mode l3s receives does not pass the pod's filters: set "
                "interface.ipvlan.mode to l3 or l2"
            )
            raise OSError(errno.EOPNOTSUPP, message)


def _stamp(has_egress_hook: bool) -> bytes:
    if has_egress_hook:
        return nft.constant(nft.native(SECURITY_STAMP)) + nft.set_meta(nft.SECMARK)
    return nft.meta(nft.MARK) + _with_bit(MARK_STAMP) + nft.set_meta(nft.MARK)


def _link_tests(interface: Interface, is_inbound: bool) -> Iterator[bytes]:
    """One for each of the interface's links. A new bond has a name before it has an index."""
    indexes = {link.index for _, link in interface.ports}
    indexes |= {device.interface.bond_index for device in interface.devices if device.interface}
    for index in sorted(indexes - {0}):
        yield nft.meta(nft.IIF if is_inbound else nft.OIF) + nft.equals(nft.native(index))
    if interface.bond_name:
        name = nft.name(interface.bond_name).ljust(16, b"\0")
        yield nft.meta(nft.IIFNAME if is_inbound else nft.OIFNAME) + nft.equals(name)


def _add_chain(table: Table, name: str, interface: Interface, *, is_inbound: bool) -> None:
    """The chain that judges the interface's packets of one direction."""
    assert interface.rules is not None
    directions = [(interface.rules.ingress, Cause.INGRESS), (interface.rules.egress, Cause.EGRESS)]
    (rules, cause), (opposite, opposite_cause) = directions if is_inbound else directions[::-1]
    replies = f"{name}_replies"
    if is_inbound:
        sorting = [_IS_REPLY + nft.goto(replies), _NOTE_CAME_IN]
    else:
        sorting = [_IS_REPLY + _CAME_IN + nft.goto(replies)]
    table.chains[name] = [
        *_ALWAYS,
        *_checks(table, interface, is_inbound),
        *sorting,
        *_judge(table, name, rules, cause, is_inbound, is_reply=False),
    ]
    table.chains[replies] = list(
        _judge(table, replies, opposite, opposite_cause, is_inbound, is_reply=True)
    )


def _checks(table: Table, interface: Interface, is_inbound: bool) -> Iterator[bytes]:
    """Lets `verify` ping the gateways."""
    if not any(config.verify for config in interface.configs):
        return
    is_ours = _IS_REPLY if is_inbound else nft.meta(nft.MARK) + nft.equals(nft.native(PING_MARK))
    for family in _FAMILIES:
        if gateways := spans.of_addresses(interface.gateways, family.version):
            kind = _byte(nft.TRANSPORT_HEADER, 0, family.echo_reply if is_inbound else family.echo)
            address = family.load_address(of_source=is_inbound) + _among(table, family, gateways)
            yield family.icmp + kind + is_ours + address + nft.ACCEPT


def _judge(
    table: Table,
    chain: str,
    rules: Sequence[Rule] | None,
    cause: Cause,
    is_inbound: bool,
    *,
    is_reply: bool,
) -> Iterator[bytes]:
    if rules is None:
        yield nft.ACCEPT
        return
    port_chains: dict[tuple[Ports, ...], str] = {}
    for rule in rules:
        verdict = nft.ACCEPT
        if rule.ports:
            name = port_chains.setdefault(rule.ports, f"{chain}_ports{len(port_chains)}")
            table.chains[name] = list(_ports(rule.ports, of_source=is_reply))
            verdict = nft.jump(name)
        for family in _FAMILIES:
            for test in _peers(table, rule, family):
                yield family.load_address(of_source=is_inbound) + test + verdict
    yield drop(cause)


def _ports(allowed: Iterable[Ports], *, of_source: bool) -> Iterator[bytes]:
    load_port = nft.load(nft.TRANSPORT_HEADER, 0 if of_source else 2, 2)
    for ports in allowed:
        in_range = nft.between(nft.number(ports.first, 2), nft.number(ports.last, 2))
        yield _is(nft.PROTOCOL, _PROTOCOLS[ports.protocol]) + load_port + in_range + nft.ACCEPT


def _peers(table: Table, rule: Rule, family: _Family) -> Iterator[bytes]:
    if rule.peer_set:
        name = set_name(rule.peer_set, family.size)
        table.hashed[name] = family.size
        yield nft.member(name)
    blocks = (ip_network(cidr, strict=False) for cidr in rule.cidrs)
    own_family = (block for block in blocks if block.version == family.version)
    if addresses := spans.merged((int(block[0]), int(block[-1])) for block in own_family):
        yield _among(table, family, addresses)


def _among(table: Table, family: _Family, addresses: Spans) -> bytes:
    if len(addresses) > 1:
        return nft.member(table.interval_set(Intervals(family.size, addresses)))
    first, last = (nft.number(bound, family.size) for bound in addresses[0])
    return nft.between(first, last)
