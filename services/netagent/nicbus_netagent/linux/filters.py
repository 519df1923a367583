"""Filtering what a pod's links pass. `firewall/` is imported late: an idle node lacks it."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from nicbus.bus.policy_messages import PeerChange
from nicbus_netagent.claims.seams import PodNetns
from nicbus_netagent.device.plan import Plan
from nicbus_netagent.device.steps import step
from nicbus_netagent.journal.records import ClaimRecord
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.linux.namespaces import LinuxNamespaces

if TYPE_CHECKING:
    from nicbus_netagent.firewall.pod import PodFirewall

log = logging.getLogger(__name__)

_LINKS_AND_TC = 0x1 | 0x8  # RTMGRP_LINK and RTMGRP_TC.


class LinuxFilters:
    """Implements `claims.seams.Filters`, which documents each method."""

    def __init__(self, namespaces: LinuxNamespaces) -> None:
        self._namespaces = namespaces
        self._firewalls: dict[str, PodFirewall] = {}  # By sandbox id.
        self.has_egress_hook = True  # Until a failure has the kernel asked.

    def _firewall(self, pod: PodNetns, inside: Namespace) -> "PodFirewall":
        from nicbus_netagent.firewall.pod import PodFirewall

        if pod.sandbox.id not in self._firewalls:
            self._firewalls[pod.sandbox.id] = PodFirewall(inside)
        return self._firewalls[pod.sandbox.id]

    def apply_filters(
        self,
        pod: PodNetns,
        claims: Sequence[ClaimRecord],
        peer_sets: Mapping[str, Collection[str]] | None,
        plans: Mapping[str, Plan],
    ) -> bool:
        from nicbus_netagent.firewall import interfaces
        from nicbus_netagent.firewall.pod import Wanted
        from nicbus_netagent.kernel import nftables

        has_rules = any(claim.rules for claim in claims)
        what = "apply its network policy" if has_rules else "guard its links against forgery"
        with step(what), self._namespaces.open(pod) as inside:
            present = interfaces.read(inside, claims, plans)
            wanted = Wanted.of(present, has_egress_hook=self.has_egress_hook)
            if not wanted and peer_sets is None and pod.sandbox.id not in self._firewalls:
                return False
            firewall = self._firewall(pod, inside)
            try:
                firewall.write(inside, present, wanted, peer_sets)
            except OSError:
                if not wanted.frames.chains or nftables.has_egress_hook():
                    raise
                log.info("this kernel's nftables has no egress hook, so tc stands in for it")
                self.has_egress_hook = False
                firewall.write(
                    inside, present, Wanted.of(present, has_egress_hook=False), peer_sets
                )
        return True

    def hold_queues(self, pod: PodNetns) -> None:
        if firewall := self._firewalls.get(pod.sandbox.id):
            with step("keep AF_XDP off its links"), self._namespaces.open(pod) as inside:
                firewall.queues.hold_again(inside)

    def links_with_xdp_sockets(self, pod: PodNetns) -> Sequence[str]:
        firewall = self._firewalls.get(pod.sandbox.id)
        return firewall.queues.lost_links if firewall else ()

    def change_peers(self, pod: PodNetns, changes: Sequence[PeerChange]) -> None:
        if firewall := self._firewalls.get(pod.sandbox.id):
            with step("change its policy's peers"), self._namespaces.open(pod) as inside:
                firewall.change_peers(inside, changes)

    def forget_connections(self, pod: PodNetns, addresses: Collection[str]) -> None:
        if firewall := self._firewalls.get(pod.sandbox.id):
            with step("forget a pod that has gone"), self._namespaces.open(pod) as inside:
                firewall.forget_connections(inside, addresses)

    def repair_filters(self, pod: PodNetns, claims: Sequence[ClaimRecord]) -> bool:
        from nicbus_netagent.firewall import interfaces

        with step("read its filters"), self._namespaces.open(pod) as inside:
            firewall, present = self._firewall(pod, inside), interfaces.read(inside, claims, {})
            was_tampered_with = firewall.was_tampered_with(inside, present)
        if was_tampered_with or firewall.is_outdated(present):
            self.apply_filters(pod, claims, None, {})
        else:
            self.hold_queues(pod)
        return was_tampered_with

    @contextlib.contextmanager
    def follow_filters(self, pod: PodNetns, on_change: Callable[[], None]) -> Iterator[None]:
        def on_link_event() -> None:
            with contextlib.suppress(OSError):  # Some were lost.
                link_events.events()
            on_change()

        def on_table_event() -> None:
            firewall.read_events()
            if firewall.is_suspect:
                on_change()

        with self._namespaces.open(pod) as inside:
            firewall, link_events = (
                self._firewall(pod, inside),
                inside.netlink(groups=_LINKS_AND_TC),
            )
        loop = asyncio.get_running_loop()
        with link_events, contextlib.ExitStack() as readers:
            for events, read in ((link_events, on_link_event), (firewall.events, on_table_event)):
                if events:
                    loop.add_reader(events.fileno(), read)
                    readers.callback(loop.remove_reader, events.fileno())
            yield

    def remove_filters(self, pod: PodNetns, *, had_rules: bool) -> None:
        try:
            if had_rules or pod.sandbox.id in self._firewalls:
                self.apply_filters(pod, (), {} if had_rules else None, {})
        finally:
            if firewall := self._firewalls.pop(pod.sandbox.id, None):
                firewall.close()

    def release_queues(self) -> None:
        """As netagent exits, which would else close their sockets one after another."""
        for firewall in list(self._firewalls.values()):
            firewall.queues.close()

    def dropped_packets(self, pod: PodNetns) -> dict[str, int]:
        """By cause. Empty where they can't be read. Blocks."""
        if firewall := self._firewalls.get(pod.sandbox.id):
            with contextlib.suppress(OSError), self._namespaces.open(pod) as inside:
                return firewall.dropped_packets(inside)
        return {}
