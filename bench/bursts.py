"""Many usual pods at once, each with a NIC, and the memory that stays after many such bursts.

A burst lasts from the first claim's creation to the last container's first instruction. Its CPU
time goes on a little longer, so that work which a driver puts off is counted too.
"""

import math
import time
from collections.abc import Iterator

from bench import meters, targets
from bench.rig import Start
from bench.stage import Side, Stage, in_turn
from bench.table import NICBUS, Measure, Target

TIMEOUTS = Measure("NRI timeouts in a burst", "", Target(0), (100,))
WITHOUT_NIC = Measure("Pods of a burst that started without their NIC", "", Target(0), (100,))


def _start_all(side: Side) -> list[Start]:
    pods = [side.rig.pod(side.rig.claim([name])) for name in side.nics]
    return [side.rig.wait_start(pod) for pod in pods]


def _time_burst(stage: Stage, side: Side) -> None:
    table, who, pids = stage.table, side.who, side.running.pids
    side.rig.nri.take()
    before_s, began_at = meters.cpu_s(pids), time.time()
    starts = _start_all(side)
    table.add(targets.BURST, who, max(start.at for start in starts) - began_at)
    time.sleep(stage.size.quiet_s)
    table.add(targets.BURST_CPU, who, meters.cpu_s(pids) - before_s)
    calls = [seconds for times in side.rig.nri.take().values() for seconds in times]
    table.add(TIMEOUTS, who, sum(map(math.isinf, calls)))
    table.add(WITHOUT_NIC, who, sum("net1" not in start.links for start in starts))
    side.rig.delete_pods()


def burst(stage: Stage) -> None:
    with stage.sides(stage.size.burst) as sides:
        time.sleep(stage.size.quiet_s)
        for side in in_turn(sides, stage.round):
            _time_burst(stage, side)


def _replace_nics(stage: Stage, sides: list[Side], prefix: str) -> None:
    for side in sides:
        side.rig.remove_nics()
        side.nics = side.rig.add_nics(len(side.nics), prefix)
    for side in sides:
        side.rig.wait_for_nics()
        side.rig.slices.when(side.nics)
    time.sleep(stage.size.quiet_s)


def churn(stage: Stage) -> Iterator[float]:
    """The first bursts are timed as `burst` does, on fresh NICs and in turn with the peer's.

    The memory that is kept counts from before the first pod until a minute after the last.
    """
    size, table = stage.size, stage.table
    with stage.sides(size.burst) as sides:
        ours = next(side for side in sides if side.who == NICBUS)
        time.sleep(size.quiet_s)
        before_mib = meters.memory_mib(ours.running.pids)
        for turn in range(size.bursts):
            if turn < size.timed_bursts:
                _replace_nics(stage, sides, f"turn{turn}-")
                for side in in_turn(sides, turn):
                    _time_burst(stage, side)
            else:
                _start_all(ours)
                ours.rig.delete_pods()
            if turn % 3 == 0:
                grown = Measure(f"Memory added just after {(turn + 1) * size.burst:,} pods", "MiB")
                table.add(grown, NICBUS, meters.memory_mib(ours.running.pids) - before_mib)
        yield size.rest_s
        kept_mib = meters.memory_mib(ours.running.pids) - before_mib
        table.add(targets.KEPT_AFTER_PODS, NICBUS, kept_mib)
        yield 0
