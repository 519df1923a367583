"""What a pod's start and end cost."""

import math
import time
from collections.abc import Sequence

from bench import floor, meters
from bench.rig import SHARE, Rig
from bench.table import CNI, FLOOR, NICBUS, PEER, Measure, Table, Target
from nicbus_lab.wait import wait_for

BOTH = (50, 99)
AS_PEER = Target(1, of=PEER)
# Or the peer would publish the node's end of each pod's own veth, and that would count as writes.
NOT_PODS_VETHS = '--filter=!attributes["dra.net/ifName"].StringValue.startsWith("veth")'


def time_pod(
    rig: Rig, links: Sequence[str], *, has_token: bool = False, **config: object
) -> dict[str, float]:
    """Start one pod. Returns, in ms, each of its waits for the driver."""
    before_s = meters.prepare_s(rig.node)
    rig.nri.take()
    pod = rig.cluster.pod(*rig.claims(links, **config), automountServiceAccountToken=has_token)
    rig.wait_started([pod])
    calls = rig.nri.take()
    waits_s = {
        "NodePrepareResources": meters.prepare_s(rig.node) - before_s,
        "RunPodSandbox": sum(calls["RunPodSandbox"]),
        "CreateContainer and hooks": sum(calls["CreateContainer"])
        + meters.hooks_s(rig.node, pod.task("main")),
    }
    return {name: seconds * 1000 for name, seconds in waits_s.items()}


def driver_ms(rig: Rig, links: Sequence[str]) -> float:
    return sum(time_pod(rig, links).values())


def whole_nics(rig: Rig, table: Table, who: str) -> None:
    for count, what, aim in ((1, "1 NIC", 0.8), (8, "8 NICs", 0.95)):
        total = Measure(f"Driver time per pod, {what}", "ms", Target(aim, 1, PEER), BOTH)
        with rig.nics(count * rig.size.pods) as names:
            groups = [names[at : at + count] for at in range(0, len(names), count)]
            for links in groups if who == NICBUS else ():
                table.add(total, FLOOR, floor.attach_s(rig.node, links) * 1000)
            with rig.driver(who, names):
                for links in groups:
                    waits = time_pod(rig, links)
                    table.add(total, who, sum(waits.values()))
                    for name, took_ms in waits.items():
                        table.add(Measure(f"{what}: {name}", "ms", None, BOTH), who, took_ms)


def children(rig: Rig, table: Table, who: str) -> None:
    if who != NICBUS:
        return
    plain = Measure("Driver time per pod, macvlan child from a pool", "ms", Target(1, of=CNI))
    usual = Measure("The same, for a pod that mounts its service account's token", "ms")
    ipam = {"ranges": [{"subnet": "192.0.2.0/24"}]}
    with rig.nics(1, "shared") as names, rig.driver(who, names, SHARE):
        for measure, what in ((plain, "Child"), (usual, "Child and token")):
            for _ in range(rig.size.pods):
                waits = time_pod(rig, names, has_token=measure is usual, ipam=ipam)
                table.add(measure, who, sum(waits.values()))
                table.add(measure, CNI, floor.cni_macvlan_s(rig.node, names[0]) * 1000)
                for name, took_ms in waits.items():
                    table.add(Measure(f"{what}: {name}", "ms"), who, took_ms)


def no_claim(rig: Rig, table: Table, who: str) -> None:
    measure = Measure("Time added to a pod with no claim", "ms", Target(2, of=PEER))
    with rig.nics(1) as names, rig.driver(who, names):
        table.add(measure, who, *(driver_ms(rig, []) for _ in range(rig.size.pods)))


def turnover(rig: Rig, table: Table, who: str) -> None:
    measure = Measure("Pod deleted until the next runs on its NIC", "s", AS_PEER)
    turns = rig.size.turns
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
        slices = Measure("Slice writes per pod start and stop", "", Target(0))
        table.add(slices, who, made["slices"])
        every = Measure("All API writes per pod start and stop", "", AS_PEER)
        table.add(every, who, sum(made.values()))


def start_burst(rig: Rig, names: Sequence[str]) -> float:
    started = time.perf_counter()
    rig.wait_started([rig.pod([name]) for name in names[: rig.size.burst]])
    return time.perf_counter() - started


def burst(rig: Rig, table: Table, who: str) -> None:
    whole = Measure(f"{rig.size.burst} pods at once, each with a NIC", "s", AS_PEER)
    timeouts = Measure("NRI timeouts in that burst", "", Target(0), (100,))
    with rig.nics(rig.size.burst) as names, rig.driver(who, names) as running:
        before_s = meters.cpu_s(running.pids)
        table.add(whole, who, start_burst(rig, names))
        used_s = meters.cpu_s(running.pids) - before_s
        table.add(Measure("The driver's CPU time in that burst", "s"), who, used_s)
        calls = [seconds for times in rig.nri.take().values() for seconds in times]
        table.add(timeouts, who, sum(map(math.isinf, calls)))
        wait_for(
            lambda: not set(names) & set(rig.node.links()),
            "every NIC to be in its pod",
            timeout_s=5,
        )
