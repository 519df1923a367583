"""Runs the rounds of probes on pods that are ready. It knows nothing of Kubernetes."""

import asyncio
import contextlib
import itertools
import secrets
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence

from nicbus_cli.fabric.model import Check, Link, Pair
from nicbus_cli.fabric.remote import Interface, Lost, Pod, Probed, Target
from nicbus_cli.fabric.rounds import Round

Progress = Callable[[str, int, int], None]  # What is being done, how much of it, and of how much.

_FAMILIES = {"ipv4": Check.IPV4, "ipv6": Check.IPV6, "link_local": Check.IPV6}
_WORDS = {"ipv4": "IPv4", "ipv6": "IPv6", "link_local": "IPv6"}
_STRAY_LOSSES = 1
_STALL_S, _TRIES = 1.0, 4


class Session:
    """A node whose pod is lost drops out, with all that was measured against it."""

    def __init__(self, links: Iterable[Link], pods: Mapping[str, Pod], progress: Progress) -> None:
        self.pods, self._progress = pods, progress
        self.lost: dict[str, str] = {}  # Why, by node.
        self.faults: dict[Link, str] = {}
        self.interfaces: dict[Link, Interface] = {}
        self.rounds = 0
        self._links: dict[str, dict[str, Link]] = {node: {} for node in pods}  # Then by rail.
        for link in links:
            if link.node in pods and link.rail in pods[link.node].devices:
                self._links[link.node][link.rail] = link
        self._pairs: dict[frozenset[Link], Pair] = {}

    @property
    def nodes(self) -> list[str]:
        return [node for node in self._links if node not in self.lost]

    @property
    def links(self) -> list[Link]:
        return [link for node in self.nodes for link in self._links[node].values()]

    @property
    def pairs(self) -> list[Pair]:
        return [
            pair
            for pair in self._pairs.values()
            if pair.results and pair.a.node not in self.lost and pair.b.node not in self.lost
        ]

    def pair(self, a: Link, b: Link) -> Pair:
        return self._pairs.setdefault(frozenset((a, b)), Pair(a, b))

    def on_each_rail(self, a: str, b: str) -> list[tuple[Link, Link]]:
        far = self._links[b]
        return [(link, far[rail]) for rail, link in self._links[a].items() if rail in far]

    def interface_of(self, link: Link) -> str:
        return self.pods[link.node].devices[link.rail].interface

    def shared_kinds(self, a: Link, b: Link) -> list[str]:
        """The kinds of address that both have. Link-local ones serve only for want of others."""
        if a not in self.interfaces or b not in self.interfaces:
            return []
        own, far = self.interfaces[a].addresses, self.interfaces[b].addresses
        shared = [kind for kind in _FAMILIES if kind in own and kind in far]
        return [kind for kind in shared if kind != "link_local"] or shared

    @contextlib.contextmanager
    def minding(self, node: str) -> Iterator[None]:
        try:
            yield
        except Lost as error:
            self.lost.setdefault(node, str(error))

    async def on_each_node(self, work: Callable[[str], Awaitable[None]]) -> None:
        async def on_node(node: str) -> None:
            with self.minding(node):
                await work(node)

        await asyncio.gather(*map(on_node, self.nodes))

    async def in_rounds(
        self, title: str, rounds: Sequence[Round], work: Callable[[str, str], Awaitable[None]]
    ) -> None:
        for number, pairs in enumerate(rounds):
            self._progress(title, number, len(rounds))
            await asyncio.gather(
                *(work(*pair) for pair in pairs if self.lost.keys().isdisjoint(pair))
            )
            self.rounds += 1
        if rounds:
            self._progress(title, len(rounds), len(rounds))

    async def open(self) -> None:
        token = secrets.token_hex(8)

        async def open_links(node: str) -> None:
            names = {self.interface_of(link): link for link in self._links[node].values()}
            names.pop("", None)
            opened = await self.pods[node].prober.open(token, list(names))
            self.interfaces |= {link: opened[name] for name, link in names.items()}

        await self.on_each_node(open_links)
        self._set_aside_unaddressed()

    def _set_aside_unaddressed(self) -> None:
        """A link that lacks its rail's family would pass in another, and then fail a job."""
        sizes = Counter(link.rail for link in self.interfaces)
        having = Counter(
            (link.rail, kind) for link, own in self.interfaces.items() for kind in own.addresses
        )
        for link, kind in itertools.product(self.interfaces, ("ipv4", "ipv6")):
            is_usual = 2 * having[link.rail, kind] >= sizes[link.rail]
            if is_usual and kind not in self.interfaces[link].addresses:
                self.faults[link] = f"it has no {_WORDS[kind]} address, and its peers have one"
                self._links[link.node].pop(link.rail, None)

    async def _probe(
        self, ends: Sequence[tuple[Link, Link]], packets: int, *, is_strict: bool = False
    ) -> list[tuple[Link, Link, str, Probed]]:
        """From links of one node, at once and in each family."""
        asked = [(a, b, kind) for a, b in ends for kind in self.shared_kinds(a, b)]
        if not asked:
            return []
        targets = [
            Target(
                self.interface_of(a),
                self.interface_of(b),
                self.interfaces[b].addresses[kind],
                self.interfaces[b].mtu,
                packets,
                is_strict,
            )
            for a, b, kind in asked
        ]
        near, far = asked[0][0].node, asked[0][1].node
        for _ in range(_TRIES):
            held_s = 0.0
            with self.minding(near):
                answers = await self.pods[near].prober.probe(targets)
            if near in self.lost:
                return []
            # A peer whose node is too busy to answer in time has no fault of its links.
            if any(not answer.has_reached or answer.lost for answer in answers):
                with self.minding(far):
                    held_s = await self.pods[far].prober.longest_hold()
            if held_s < _STALL_S:
                return [(*ask, answer) for ask, answer in zip(asked, answers, strict=True)]
        self.lost[far] = "its node is too busy to answer the probes in time"
        return []

    async def probe_rails(self, title: str, rounds: Sequence[Round], packets: int) -> None:
        async def probe(near: str, far: str) -> None:
            for a, b, kind, probed in await self._probe(self.on_each_rail(near, far), packets):
                _record(self.pair(a, b), kind, probed, self.interfaces[a], self.interfaces[b])

        await self.in_rounds(title, rounds, probe)

    async def probe_across(self, rounds: Sequence[Round], *, must_reach: bool) -> None:
        """Each link against its peer's other rails, but for links that are dead on their own."""
        alive = self.reaching()

        async def probe(near: str, far: str) -> None:
            both = itertools.product(self._links[near].values(), self._links[far].values())
            ends = [(a, b) for a, b in both if a.rail != b.rail and a in alive and b in alive]
            for a, b, kind, probed in await self._probe(ends, 0, is_strict=not must_reach):
                results = self.pair(a, b).results
                results.setdefault(Check.ACROSS, "")
                if must_reach and not probed.has_reached:
                    results[Check.ACROSS] = f"no {_WORDS[kind]} packet gets from rail to rail"
                elif probed.has_reached and not must_reach:
                    results[Check.ACROSS] = "packets get from rail to rail"

        await self.in_rounds("across rails", rounds, probe)
        if not must_reach:
            await self._find_joined_rails(alive)

    async def _find_joined_rails(self, alive: set[Link]) -> None:
        """On one segment, ARP may lead every probe to the wrong link. A broadcast reaches all."""
        speakers = {(link.rail, link.switch): link for link in sorted(alive)}.values()
        for link, hearers in (await self.broadcast(speakers)).items():
            others = {other.rail: other for other in hearers if other in alive}
            for other in (other for other in others.values() if other.rail != link.rail):
                self.pair(link, other).results[Check.ACROSS] = "packets get from rail to rail"

    def reaching(self) -> set[Link]:
        return {link for pair in self.pairs if pair.has_reached for link in (pair.a, pair.b)}

    async def broadcast(self, links: Iterable[Link]) -> dict[Link, list[Link]]:
        """By each of these links, those that hear it. Every pod is asked, so a lost one shows."""
        labels = {f"{link.node}/{link.rail}": link for link in links if link in self.interfaces}
        hearers: dict[Link, list[Link]] = {link: [] for link in labels.values()}

        async def speak(node: str) -> None:
            own = {self.interface_of(v): label for label, v in labels.items() if v.node == node}
            if own:
                await self.pods[node].prober.broadcast(own)

        async def listen(node: str) -> None:
            own = {self.interface_of(link): link for link in self._links[node].values()}
            for name, label in await self.pods[node].prober.heard():
                if label in labels and name in own and own[name] != labels[label]:
                    hearers[labels[label]].append(own[name])

        await self.on_each_node(speak)
        await self.on_each_node(listen)
        return hearers


def _record(pair: Pair, kind: str, probed: Probed, near: Interface, far: Interface) -> None:
    results = pair.results
    results[_FAMILIES[kind]] = (
        "" if probed.has_reached else f"no {_WORDS[kind]} packet gets through"
    )
    if not probed.has_reached:
        return
    pair.sent, pair.lost = pair.sent + probed.sent, pair.lost + probed.lost
    pair.round_trip_us = min(probed.round_trip_us, pair.round_trip_us or probed.round_trip_us)
    results.setdefault(Check.LOSS, "")
    if probed.lost > _STRAY_LOSSES or results[Check.LOSS]:
        results[Check.LOSS] = f"{pair.lost} of {pair.sent} round trips are lost"
    results.setdefault(Check.MTU, "")
    for largest, mtu in ((probed.largest_out, near.mtu), (probed.largest_back, far.mtu)):
        if largest < mtu:
            results[Check.MTU] = f"packets over {largest} bytes are dropped, with an MTU of {mtu}"
