"""What a pod's start and end cost."""

import math
import time
from collections.abc import Sequence

from bench import floor, meters
from bench.rig import NICBUS, Rig
from bench.table import FLOOR, Measure, Table
from nicbus_lab.wait import wait_for

BOTH = (50, 99)
PODS_A_ROUND = 12
BURST = 110
# Or the peer would publish the node's end of each pod's own veth, and that would count as writes.
NOT_PODS_VETHS = '--filter=!attributes["dra.net/ifName"].StringValue.startsWith("veth")'


def time_pod(rig: Rig, links: Sequence[str]) -> tuple[float, float]:
    """Start one pod. Returns, in ms, all the time that it waited for the driver, and its attach."""
    before_s = meters.prepare_s(rig.node)
    rig.nri.take()
    rig.wait_started([rig.pod(links)])
    calls = rig.nri.take()
    attach_s = sum(calls["RunPodSandbox"])
    waited_s = meters.prepare_s(rig.node) - before_s + attach_s + sum(calls["CreateContainer"])
    return waited_s * 1000, attach_s * 1000


def _time_pods(
    rig: Rig, table: Table, who: str, what: str, groups: list[list[str]], limit: str
) -> Measure:
    total = Measure(f"Driver time per pod, {what}", "ms", "1.0x peer, 1.5x at worst", BOTH)
    attach = Measure(f"Attach alone, {what}", "ms", f"{limit} floor", against=FLOOR)
    for links in groups:
        waited_ms, attach_ms = time_pod(rig, links)
        table.add(total, who, waited_ms)
        table.add(attach, who, attach_ms)
    return attach


def whole_nics(rig: Rig, table: Table, who: str) -> None:
    for count, what in ((1, "1 NIC"), (8, "8 NICs")):
        with rig.nics(count * PODS_A_ROUND) as names:
            groups = [names[at : at + count] for at in range(0, len(names), count)]
            floors = [
                floor.attach_s(rig.node, links, child=False) for links in groups if who == NICBUS
            ]
            with rig.driver(who, names):
                attach = _time_pods(rig, table, who, what, groups, "1.3x")
                if floors:
                    table.add(attach, FLOOR, *(seconds * 1000 for seconds in floors))


def children(rig: Rig, table: Table, who: str) -> None:
    if who != NICBUS:
        return
    with rig.nics(1) as names:
        floors = [floor.attach_s(rig.node, names, child=True) for _ in range(PODS_A_ROUND)]
        with rig.driver(who, names, "--share=true"):
            attach = _time_pods(rig, table, who, "macvlan child", [names] * PODS_A_ROUND, "10x")
            table.add(attach, FLOOR, *(seconds * 1000 for seconds in floors))


def no_claim(rig: Rig, table: Table, who: str) -> None:
    measure = Measure("Time added to a pod with no claim", "ms", "2x peer", BOTH)
    with rig.nics(1) as names, rig.driver(who, names):
        table.add(measure, who, *(time_pod(rig, [])[0] for _ in range(PODS_A_ROUND)))


def turnover(rig: Rig, table: Table, who: str) -> None:
    measure = Measure("Pod deleted until the next runs on its NIC", "s", "1.0x peer")
    turns = 4
    with rig.nics(1) as names, rig.driver(who, names, NOT_PODS_VETHS):
        pod = rig.pod(names).wait_running()
        before = meters.api_writes(rig.cluster)
        for _ in range(turns):
            started = time.perf_counter()
            pod.delete()
            rig.wait_started([pod := rig.pod(names)])
            table.add(measure, who, time.perf_counter() - started)
            pod.wait_running()
        made = {
            kind: (n - before[kind]) / turns for kind, n in meters.api_writes(rig.cluster).items()
        }
        table.add(Measure("Slice writes per pod start and stop", "", "0"), who, made["slices"])
        table.add(
            Measure("All API writes per pod start and stop", "", "under peer"),
            who,
            sum(made.values()),
        )


def start_burst(rig: Rig, names: Sequence[str]) -> float:
    started = time.perf_counter()
    rig.wait_started([rig.pod([name]) for name in names[:BURST]])
    return time.perf_counter() - started


def burst(rig: Rig, table: Table, who: str) -> None:
    with rig.nics(BURST) as names, rig.driver(who, names):
        took_s = start_burst(rig, names)
        table.add(Measure(f"{BURST} pods at once, each with a NIC", "s", "1.0x peer"), who, took_s)
        calls = [seconds for found in rig.nri.take().values() for seconds in found]
        table.add(Measure("NRI timeouts in that burst", "", "0"), who, sum(map(math.isinf, calls)))
        wait_for(
            lambda: not set(names) & set(rig.node.links()),
            "every NIC to be in its pod",
            timeout_s=5,
        )
