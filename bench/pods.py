"""What one pod's start and end cost.

Driver time is all that a starting pod waits for its driver, and no driver is taken at its word:
the kubelet times NodePrepareResources, a relay on the NRI socket times the runtime's calls, and
the container's OCI hooks are each run again and timed. For CNI it is one ADD, called directly.

Binding to first instruction runs from the moment when a watch shows the pod on its node until the
runtime logs the container's first output. It also holds whatever driver time fails to see.

The first pod after a driver's start is left out of these, and has a row of its own.
"""

import time
from collections.abc import Sequence
from typing import NamedTuple

from bench import floor, meters, targets
from bench.rig import SHARE, SHARED, Rig
from bench.stage import Stage, in_turn
from bench.table import CNI, NICBUS, Measure, Table, Target
from nicbus_lab import workloads
from nicbus_lab.errors import LabError

POOL, SUBNET, GATEWAY = "pool", "192.0.2.0/24", "192.0.2.1"


class Timed(NamedTuple):
    waits_ms: dict[str, float]  # Each of the pod's waits for its driver.
    start_ms: float  # From its binding to its first instruction.

    @property
    def driver_ms(self) -> float:
        return sum(self.waits_ms.values())


class Kind(NamedTuple):
    """A kind of pod, and the rows that it fills."""

    name: str
    driver_time: Measure | None = None
    start: Measure | None = None
    has_token: bool = True

    def record(self, table: Table, who: str, timed: Timed) -> None:
        driver_time = self.driver_time or Measure(f"Driver time, {self.name}", "ms")
        start = self.start or Measure(f"Binding to first instruction, {self.name}", "ms")
        table.add(driver_time, who, timed.driver_ms)
        table.add(start, who, timed.start_ms)
        for call, took_ms in timed.waits_ms.items() if who != CNI else ():
            table.add(Measure(f"{self.name}: {call}", "ms", None, (50, 99)), who, took_ms)


ONE_NIC = Kind("1 NIC", targets.ONE_NIC, targets.ONE_NIC_START)
BARE_NIC = Kind("1 NIC, no volume", None, targets.ONE_NIC_START_NO_VOLUME, has_token=False)
EIGHT_NICS = Kind("8 NICs", targets.EIGHT_NICS)
CHILD = Kind("macvlan", targets.CHILD, targets.CHILD_START)
BARE_CHILD = Kind("macvlan, no volume", None, targets.CHILD_START_NO_VOLUME, has_token=False)
FIRST_POD = Measure("Driver time, the first pod after the driver's start", "ms")


def _start_ms(rig: Rig, pod: workloads.Pod, links: set[str]) -> float:
    start = rig.wait_start(pod, timeout_s=60)
    if not links <= start.links:
        raise LabError(f"{pod} started without {', '.join(sorted(links - start.links))}")
    return (start.at - rig.bindings.when(pod)) * 1000


def time_pod(
    rig: Rig, links: Sequence[str], class_name: str = "", *, has_token: bool = True
) -> Timed:
    before_s = meters.prepare_s(rig.node)
    rig.nri.take()
    claims = [rig.claim(links, class_name)] if links else []
    pod = rig.pod(*claims, has_token=has_token)
    start_ms = _start_ms(rig, pod, {f"net{number + 1}" for number in range(len(links))})
    calls = rig.nri.take()
    waits_s = {
        "NodePrepareResources": meters.prepare_s(rig.node) - before_s,
        "RunPodSandbox": sum(calls["RunPodSandbox"]),
        "CreateContainer and hooks": sum(calls["CreateContainer"])
        + meters.hooks_s(rig.node, pod.task("main")),
    }
    return Timed({name: seconds * 1000 for name, seconds in waits_s.items()}, start_ms)


def whole_nics(stage: Stage) -> None:
    size, table = stage.size, stage.table
    plan = [(ONE_NIC, 1)] * 2 * size.pods + [(BARE_NIC, 1)] * size.pods
    plan += [(EIGHT_NICS, 8)] * size.few_pods
    with stage.sides(1 + sum(count for _, count in plan)) as sides:
        for side in sides:
            table.add(FIRST_POD, side.who, time_pod(side.rig, [side.nics.pop()]).driver_ms)
        for turn, (kind, count) in enumerate(plan):
            for side in in_turn(sides, turn):
                links = [side.nics.pop() for _ in range(count)]
                kind.record(table, side.who, time_pod(side.rig, links, has_token=kind.has_token))


def children(stage: Stage) -> None:
    """The pool is a class's, with a gateway, so that both are guarded against forgery."""
    ipam = {"ranges": [{"subnet": SUBNET, "gateway": GATEWAY}]}
    config = {"network": POOL, "interface": {"name": "net1"}, "ipam": ipam}
    stage.cluster.api.apply(workloads.device_class(POOL, config))
    macvlan = floor.cni_macvlan(SHARED, SUBNET, GATEWAY)
    with stage.rigs(2) as (ours, theirs):
        for rig in (ours, theirs):
            rig.add_nics(1, "shared")

        def time_child(who: str, has_token: bool = True) -> Timed:
            if who == NICBUS:
                return time_pod(ours, [SHARED], POOL, has_token=has_token)
            start_ms = _start_ms(theirs, theirs.pod(has_token=has_token), {"eth1"})
            return Timed({"ADD": floor.cni_add_s(theirs.node, macvlan) * 1000}, start_ms)

        with theirs.second_network(macvlan), ours.driver(NICBUS, [SHARED], SHARE):
            for who in (NICBUS, CNI):
                time_child(who)
            for turn, kind in enumerate([CHILD] * stage.size.pods + [BARE_CHILD] * stage.size.pods):
                for who in in_turn((NICBUS, CNI), turn):
                    kind.record(stage.table, who, time_child(who, kind.has_token))
            theirs.delete_pods(wait=False)


def no_claim(stage: Stage) -> None:
    with stage.sides(1) as sides:
        for side in sides:
            time_pod(side.rig, [])
        for turn in range(stage.size.pods):
            for side in in_turn(sides, turn):
                stage.table.add(targets.NO_CLAIM, side.who, time_pod(side.rig, []).driver_ms)


def turnover(stage: Stage) -> None:
    """Writes are counted by the API server."""
    table, turns = stage.table, stage.size.turns
    slices = Measure("Slice writes per pod", "", Target(0))
    with stage.sides(1) as sides:
        pods = [side.rig.pod(side.rig.claim(side.nics)) for side in sides]
        for pod in pods:
            pod.wait_running()
        for side, pod in zip(sides, pods, strict=True):
            before = meters.api_writes(stage.cluster)
            for _ in range(turns):
                deleted_at = time.time()
                pod.delete()
                pod = side.rig.pod(side.rig.claim(side.nics))
                table.add(targets.TURNOVER, side.who, side.rig.wait_start(pod).at - deleted_at)
                pod.wait_running()
            after = meters.api_writes(stage.cluster)
            made = {kind: (count - before[kind]) / turns for kind, count in after.items()}
            table.add(slices, side.who, made["slices"])
            table.add(targets.API_WRITES, side.who, sum(made.values()))
