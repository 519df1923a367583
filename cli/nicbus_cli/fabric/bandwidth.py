"""Measures throughput with iperf3 or perftest, and judges each pair against its peers."""

import asyncio
import itertools
import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from nicbus_cli.fabric import rounds
from nicbus_cli.fabric.model import Check, Link, Pair
from nicbus_cli.fabric.remote import Device, Lost, Shell
from nicbus_cli.fabric.session import Session

PROGRAMS = {Check.TCP: "iperf3", Check.RDMA: "ib_write_bw"}

_WELL_BELOW = 0.6  # Of the upper quartile, which a few slow links do not drag down.
_STREAMS = 4
_PORTS = range(20000, 21000)  # Each run has its own, so that a server that hangs spoils no other.
_SPARE_S = 20
_CONNECT_PAUSES_S = (0.05, 0.2, 0.5, 1, 2, 4)
_NOT_LISTENING = re.compile(r"Connection refused|Couldn't connect")
# Under its header: bytes, iterations, peak, average and message rate.
_PERFTEST_ROW = re.compile(r"^\s*\d+\s+\d+\s+[\d.]+\s+([\d.]+)\s+[\d.]+\s*$", re.MULTILINE)


class _Failed(Exception):
    """The tool gave no figure. The text is its own."""


class _Commands(NamedTuple):
    server: list[object]
    client: list[object]


def _iperf3_gbps(output: str) -> float:
    try:
        result = json.JSONDecoder().raw_decode(output[max(output.find("{"), 0) :])[0]
        if "error" in result:
            raise _Failed(result["error"])
        return float(result["end"]["sum_received"]["bits_per_second"]) / 1e9
    except (ValueError, LookupError, TypeError):
        raise _Failed(_last_words(output)) from None


def _perftest_gbps(output: str) -> float:
    if row := _PERFTEST_ROW.search(output):
        return float(row[1])
    raise _Failed(_last_words(output))


def _last_words(output: str) -> str:
    lines = [line.strip() for line in output.splitlines() if re.search("[a-z]", line)]
    return " ".join(lines[-3:])[:200] or "it did not finish"


class Bandwidth:
    """One rail at a time, so that a node's CPU and PCIe do not limit the figure."""

    def __init__(self, session: Session, check: Check, duration_s: int, floor_gbps: float) -> None:
        self._session, self._check, self._program = session, check, PROGRAMS[check]
        self._duration_s, self._floor_gbps = duration_s, floor_gbps
        self._ports = itertools.cycle(_PORTS)
        self._rdma_options: dict[Link, list[object]] = {}
        self.unfit: dict[str, str] = {}  # By node, why it can't take part.

    async def run(self) -> None:
        session = self._session
        await session.on_each_node(self._prepare)
        links = [link for link in session.links if link.node not in self.unfit]
        await self._measure_all(self._check, rounds.few(links), lambda _: True)
        if slow := self._judge():  # Once more, as a busy moment must not condemn a link.
            again = rounds.into_rounds((pair.a.node, pair.b.node) for pair in slow)
            await self._measure_all(f"{self._check}, again", again, slow.__contains__)
            self._judge()

    def _shell(self, node: str) -> Shell:
        shell = self._session.pods[node].shell
        assert shell
        return shell

    def _device(self, link: Link) -> Device:
        return self._session.pods[link.node].devices[link.rail]

    async def _prepare(self, node: str) -> None:
        found = await self._shell(node).run("sh", "-c", f"command -v {self._program}", limit_s=30)
        if found.status:
            self.unfit[node] = f"--image lacks {self._program} or timeout"
        for link in self._session.links if self._check is Check.RDMA else ():
            if link.node == node and (device := self._device(link)).rdma_device:
                prober = self._session.pods[node].prober
                port, gid = await prober.gid(device.rdma_device, device.interface)
                options = ["-d", device.rdma_device, "-i", port]
                self._rdma_options[link] = options + ([] if gid is None else ["-x", gid])

    async def _measure_all(
        self, title: str, schedule: Sequence[rounds.Round], is_wanted: Callable[[Pair], bool]
    ) -> None:
        async def measure(near: str, far: str) -> None:
            for a, b in self._session.on_each_rail(near, far):
                if self._is_fit(pair := self._session.pair(a, b)) and is_wanted(pair):
                    await self._measure(pair)

        await self._session.in_rounds(title, schedule, measure)

    def _is_fit(self, pair: Pair) -> bool:
        """A pair that is unreachable or drops large packets has its finding, and would hang."""
        if any(pair.results.get(check) for check in (Check.IPV4, Check.IPV6, Check.MTU)):
            return False
        if self._check is Check.RDMA:
            return pair.a in self._rdma_options and pair.b in self._rdma_options
        return bool(self._session.shared_kinds(pair.a, pair.b))

    async def _measure(self, pair: Pair) -> None:
        try:
            gbps = min(await self._send(pair.a, pair.b), await self._send(pair.b, pair.a))
        except _Failed as error:
            if self._check not in pair.gbps:
                pair.results[self._check] = f"{self._program} fails: {error}"
        except Lost:
            pass  # `_send` has noted whose pod it was.
        else:
            pair.gbps[self._check] = max(gbps, pair.gbps.get(self._check, 0))
            pair.results[self._check] = ""

    async def _send(self, sender: Link, receiver: Link) -> float:
        commands, limit_s = self._commands(sender, receiver), self._duration_s + _SPARE_S
        with self._session.minding(receiver.node):
            await self._shell(receiver.node).start(*commands.server, limit_s=limit_s)
        with self._session.minding(sender.node):
            for pause_s in _CONNECT_PAUSES_S if receiver.node not in self._session.lost else ():
                await asyncio.sleep(pause_s)
                ran = await self._shell(sender.node).run(*commands.client, limit_s=limit_s)
                if not _NOT_LISTENING.search(ran.output):
                    break
        if not self._session.lost.keys().isdisjoint((sender.node, receiver.node)):
            raise Lost
        return (_iperf3_gbps if self._check is Check.TCP else _perftest_gbps)(ran.output)

    def _commands(self, sender: Link, receiver: Link) -> _Commands:
        source, target = self._address(sender, receiver), self._address(receiver, sender)
        if target.startswith("fe80:"):
            source, target = (f"{ip}%{self._device(sender).interface}" for ip in (source, target))
        shared = [self._program, "-p", next(self._ports)]
        if self._check is Check.TCP:
            sending = ["-c", target, "-B", source, "-t", self._duration_s, "-P", _STREAMS, "-J"]
            return _Commands([*shared, "-s", "-1"], [*shared, *sending])
        # perftest's two ends meet over TCP, and not all of its versions can do so in IPv6.
        target = (
            self._session.pods[receiver.node].address if ":" in target or not target else target
        )
        shared += ["-D", self._duration_s, "-F", "--report_gbits"]
        return _Commands(
            [*shared, *self._rdma_options[receiver]], [*shared, *self._rdma_options[sender], target]
        )

    def _address(self, link: Link, peer: Link) -> str:
        kinds = self._session.shared_kinds(link, peer)
        return self._session.interfaces[link].addresses[kinds[0]] if kinds else ""

    def _judge(self) -> list[Pair]:
        measured = [pair for pair in self._session.pairs if self._check in pair.gbps]
        judge(measured, self._check, self._floor_gbps, lambda link: self._device(link).speed_mbps)
        return [pair for pair in measured if pair.results[self._check]]


def judge(
    pairs: Iterable[Pair], check: Check, floor_gbps: float, speed_of: Callable[[Link], int]
) -> None:
    """Give each measured pair its result.

    Pairs under one switch are compared apart from those that share uplinks. So are rails of another
    speed, but a link that has come up slower than its rail is held to the rail's.
    """
    pairs = list(pairs)
    speeds: dict[str, int] = defaultdict(int)
    for pair in pairs:
        speeds[pair.a.rail] = max(speeds[pair.a.rail], speed_of(pair.a), speed_of(pair.b))
    groups: dict[tuple[int, bool], list[Pair]] = defaultdict(list)
    for pair in pairs:
        groups[speeds[pair.a.rail], pair.a.switch == pair.b.switch].append(pair)
    for peers in groups.values():
        usual = sorted(pair.gbps[check] for pair in peers)[math.ceil(0.75 * (len(peers) - 1))]
        for pair in peers:
            gbps, pair.results[check] = pair.gbps[check], ""
            measured = f"{PROGRAMS[check]} gets {rate(gbps)}"
            if gbps < floor_gbps:
                pair.results[check] = f"{measured}, under the floor of {rate(floor_gbps)}"
            elif gbps < _WELL_BELOW * usual:
                pair.results[check] = f"{measured}, and its peers {rate(usual)}"


def rate(gbps: float) -> str:
    return f"{gbps:.4g} Gbit/s" if gbps >= 1 else f"{gbps * 1000:.3g} Mbit/s"
