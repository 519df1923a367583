"""Invented fabrics for `nicbus test`: real rounds and blame, with a model in place of the wire."""

import asyncio

from nicbus_cli.fabric import suite
from nicbus_cli.fabric.model import Link, Report
from nicbus_cli.fabric.remote import Device, Interface, Pod, Probed


def invent(nodes, rails, per_leaf, *, leaf_per_rail=False):
    """With `leaf_per_rail`, each rail has leaves of its own, as in a rail-optimised fabric."""
    return [
        Link(
            f"gpu{node}",
            f"rail{rail}",
            f"rail{rail}",
            f"leaf{node // per_leaf}" + (f"-r{rail}" if leaf_per_rail else ""),
            f"{node % per_leaf + 1}/{rail}",
        )
        for node in range(nodes)
        for rail in range(rails)
    ]


class ModelProber:
    """`fault_of(a, b)` gives the faults between two links, of "dead", "narrow" and "lossy"."""

    def __init__(self, node, links, fault_of):
        self._node, self._links, self._fault_of = node, links, fault_of

    async def open(self, token, names):
        return {name: Interface(9000, {"ipv4": self._node}) for name in names}

    async def probe(self, targets):
        return [
            self._probe(self._links[self._node, t.link], self._links[t.address, t.peer_link])
            for t in targets
        ]

    def _probe(self, a, b):
        faults = self._fault_of(a, b)
        if "dead" in faults:
            return Probed(has_reached=False)
        size = 1500 if "narrow" in faults else 9000
        took_us = 9 + 14 * (a.switch != b.switch) + sum(map(ord, a.node + b.node + a.rail)) % 4
        return Probed(True, 200, 10 * ("lossy" in faults), took_us, size, size)

    async def broadcast(self, labels):
        pass

    async def longest_hold(self):
        return 0

    async def heard(self):
        return []


def run(links, fault_of=lambda a, b: (), faults=None, **options):
    """The report on a fabric. `faults` has the links that are in no pod."""
    by_name, devices = {(link.node, link.rail): link for link in links}, {}
    for link in (link for link in links if link not in (faults or {})):
        devices.setdefault(link.node, {})[link.rail] = Device(link.rail)
    pods = {n: Pod(ModelProber(n, by_name, fault_of), own) for n, own in devices.items()}
    report = Report("rails", list(dict.fromkeys(link.rail for link in links)), links)
    asyncio.run(suite.run(report, pods, faults or {}, suite.Options(**options), lambda *_: None))
    return report
