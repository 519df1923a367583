"""One pod's filters in the kernel: writing them, and noticing that someone else has changed them.

They are two tables called `nicbus` in the pod's namespace, so they outlive netagent and end with
the pod. The inet table has the policy. The netdev table has each link's program, for which tc
stands in on a kernel with no egress hook.
"""

import contextlib
import dataclasses
import errno
from collections.abc import Iterable, Iterator, Sequence

from nicbus.bus.policy_messages import PeerChange
from nicbus_netagent.firewall import (
    for_nftables,
    for_tc,
    forgery,
    gate,
    open_connections,
    policy,
    queues,
)
from nicbus_netagent.firewall.interfaces import Interface, Port
from nicbus_netagent.firewall.peers import Peers, PeerSets, packed
from nicbus_netagent.firewall.program import Cause, Program
from nicbus_netagent.kernel import clsact, conntrack, links, nftables
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netlink import Netlink
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.kernel.nftables import NETLINK_NETFILTER, Table, Transaction
from nicbus_netagent.wire.port import close_later

TABLE = "nicbus"


@dataclasses.dataclass
class Wanted:
    policy: Table
    frames: Table
    for_tc: dict[int, bytes]  # By a link's index.
    without_xdp: list[Link] = dataclasses.field(default_factory=list)

    @classmethod
    def of(cls, interfaces: Sequence[Interface], *, has_egress_hook: bool) -> "Wanted":
        """Raises OSError."""
        wanted = cls(Table(nftables.INET, TABLE), Table(nftables.NETDEV, TABLE), {})
        if with_rules := [interface for interface in interfaces if interface.rules]:
            policy.fill(wanted.policy, with_rules, has_egress_hook=has_egress_hook)
        for interface, port, program in _programs(interfaces, has_egress_hook):
            link = port.link
            if queues.must_be_held(interface, port):
                wanted.without_xdp.append(link)
            if has_egress_hook:
                for_nftables.add(wanted.frames, link, program)
            else:
                wanted.for_tc[link.index] = for_tc.assemble(program)
        return wanted

    def __bool__(self) -> bool:
        return bool(self.policy.chains or self.frames.chains or self.for_tc)


def _programs(
    interfaces: Iterable[Interface], has_egress_hook: bool
) -> Iterator[tuple[Interface, Port, Program]]:
    """A bond's are on its ports, on which a packet socket can send too."""
    for interface in interfaces:
        ports = [port for port in interface.ports if port.link.type == links.ARPHRD_ETHER]
        guard = forgery.program(interface, is_for_tc=not has_egress_hook) if ports else {}
        for port in ports:
            program = gate.for_policy(interface, guard)
            if has_egress_hook:
                program = gate.for_rate(interface.plan_of(port.device).egress_bps, program)
            if program:
                yield interface, port, program


def _links_of(interfaces: Sequence[Interface]) -> list[tuple[object, ...]]:
    """What the filters take from the kernel, and not from the journal."""
    return [
        (interface.macs, *((link.index, link.name) for _, link in interface.ports))
        for interface in interfaces
    ]


class PodFirewall:
    """Its methods block and raise OSError, and must not overlap. `read_events` is the exception."""

    def __init__(self, pod: Namespace) -> None:
        self.events: Netlink | None = None
        try:
            self.events = pod.netlink(NETLINK_NETFILTER)
        except OSError as error:
            if error.errno != errno.EPROTONOSUPPORT:  # tc needs no netfilter.
                raise
        self._kept_socket: Netlink | None = None
        self.queues = queues.HeldQueues()
        self._peers = Peers()
        self._with_rules: set[object] | None = None  # Their keys, once this has written.
        self._for_tc: dict[int, bytes] = {}
        self._links: list[tuple[object, ...]] = []
        self._has_tables = False
        self._was_changed = self._may_be_changed = False  # By another than nicbus.

    def close(self) -> None:
        self.queues.close()
        for netfilter in filter(None, (self.events, self._kept_socket)):
            close_later(netfilter)

    @contextlib.contextmanager
    def _netfilter(self, pod: Namespace) -> Iterator[Netlink]:
        """Closing such a socket holds up the namespace's next transaction for an RCU grace period.

        So it is kept for a pod with a policy, which may change at any moment.
        """
        self._kept_socket = netfilter = self._kept_socket or pod.netlink(NETLINK_NETFILTER)
        try:
            yield netfilter
        finally:
            if not self._with_rules:
                self._kept_socket = None
                close_later(netfilter)

    def write(
        self,
        pod: Namespace,
        interfaces: Sequence[Interface],
        wanted: Wanted,
        peer_sets: PeerSets | None,
    ) -> None:
        """With no `peer_sets` the sets stay as they are, as does a policy that nicbus has no record
        of: its journal may be lost, and only the plugin knows whether the policy has ended."""
        self._links, tables = [], [wanted.frames]  # It is outdated until this has worked.
        if peer_sets is not None or wanted.policy.chains or self._with_rules:
            tables.append(wanted.policy)
        from_nothing, self._was_changed, self._may_be_changed = self.is_suspect, False, False
        if not wanted.policy.chains:  # Nothing may look for a stamp once none is given.
            self._write_tc(pod, interfaces, wanted.for_tc)
        if any(table.chains for table in tables) or self._may_have(tables):
            try:
                with self._netfilter(pod) as netfilter:
                    self._write_tables(pod, netfilter, interfaces, tables, peer_sets, from_nothing)
            except OSError:
                self._may_be_changed = True
                raise
        if wanted.policy.chains:
            self._write_tc(pod, interfaces, wanted.for_tc)
        self.queues.hold(pod, wanted.without_xdp)
        self._links = _links_of(interfaces)

    def _may_have(self, tables: Sequence[Table]) -> bool:
        return bool(self._has_tables or (self.events and len(tables) > 1))

    def _write_tc(
        self, pod: Namespace, interfaces: Sequence[Interface], wanted: dict[int, bytes]
    ) -> None:
        for index in (link.index for interface in interfaces for _, link in interface.ports):
            if index in wanted:
                clsact.set_egress_program(pod.route, index, wanted[index])
            elif index in self._for_tc and clsact.egress_program(pod.route, index):
                clsact.remove_egress_program(pod.route, index)
        self._for_tc = wanted

    def _write_tables(
        self,
        pod: Namespace,
        netfilter: Netlink,
        interfaces: Sequence[Interface],
        tables: Sequence[Table],
        peer_sets: PeerSets | None,
        from_nothing: bool,
    ) -> None:
        peers, transaction = self._peers, Transaction()
        for table in tables:
            if present := nftables.read(netfilter, table):
                self._peers.read_unknown(netfilter, table, present.sets)
                if from_nothing or not table.chains or nftables.is_dormant(netfilter, table):
                    transaction.delete(table)
                    present = None
            if table.chains:
                transaction.write(table, present)
            if table.family == nftables.INET:
                kept = present.sets if present else ()
                peers = self._peers.write(transaction, table, kept, peer_sets)
                newcomers = self._newcomers(interfaces, has_table=bool(present))
                open_connections.track(pod, netfilter, newcomers)
        self._commit(netfilter, transaction)
        self._peers = peers
        self._with_rules = {interface.key for interface in interfaces if interface.rules}
        self._has_tables = any(table.chains for table in tables)

    def _newcomers(self, interfaces: Sequence[Interface], *, has_table: bool) -> list[Interface]:
        """Those with rules whose packets the kernel's table has not been judging."""
        if has_table and self._with_rules is None:
            return []
        known = (has_table and self._with_rules) or set()
        return [
            interface for interface in interfaces if interface.rules and interface.key not in known
        ]

    def _commit(self, netfilter: Netlink, transaction: Transaction) -> None:
        """Nobody listens meanwhile, or the kernel would make an event of each of the elements."""
        if not transaction:
            return
        assert self.events is not None
        before = nftables.generation(netfilter)
        self.events.set_member(nftables.EVENTS, False)
        try:
            transaction.commit(netfilter)
        finally:
            self.events.set_member(nftables.EVENTS, True)
        if nftables.generation(netfilter) > before + 1:
            self._may_be_changed = True

    def change_peers(self, pod: Namespace, changes: Iterable[PeerChange]) -> None:
        table, transaction = Table(nftables.INET, TABLE), Transaction()
        with self._peers.changing(transaction, table, changes), self._netfilter(pod) as netfilter:
            self._commit(netfilter, transaction)

    def forget_connections(self, pod: Namespace, addresses: Iterable[str]) -> None:
        if self._with_rules:
            with self._netfilter(pod) as netfilter:
                conntrack.forget_answered_by(netfilter, set(map(packed, addresses)))

    @property
    def is_suspect(self) -> bool:
        return self._was_changed or self._may_be_changed

    def read_events(self) -> None:
        """Call when `events` is readable. It does not block."""
        assert self.events is not None
        try:
            if TABLE in nftables.changed_tables(self.events.events()):
                self._was_changed = True
        except OSError:  # Some were lost.
            self._may_be_changed = True

    def was_tampered_with(self, pod: Namespace, interfaces: Sequence[Interface]) -> bool:
        present = (link.index for interface in interfaces for _, link in interface.ports)
        return self._was_changed or any(
            clsact.egress_program(pod.route, index) != self._for_tc[index]
            for index in present
            if index in self._for_tc
        )

    def is_outdated(self, interfaces: Sequence[Interface]) -> bool:
        return self._may_be_changed or self._links != _links_of(interfaces)

    def dropped_packets(self, pod: Namespace) -> dict[str, int]:
        """By cause. It may overlap with the other methods. tc has one count for all of its."""
        counts: dict[str, int] = {}
        if self._has_tables:
            with pod.netlink(NETLINK_NETFILTER) as netfilter:
                for family in (nftables.INET, nftables.NETDEV):
                    counts |= nftables.read_counters(netfilter, Table(family, TABLE))
        if for_tc := self._for_tc:
            counts[Cause.FORGERY] = sum(
                clsact.dropped_packets(pod.route, index) for index in for_tc
            )
        return {cause: counts[cause] for cause in Cause if cause in counts}
