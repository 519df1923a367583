"""What the driver costs by itself, and as the node's devices grow."""

import contextlib
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from bench import floor, meters, pods, targets
from bench.rig import Rig
from bench.stage import Side, Stage, in_turn
from bench.table import FLOOR, NICBUS, PEER, Measure, Target
from nicbus_lab.driver import HTTP_PORT, http_get
from nicbus_lab.errors import LabError
from nicbus_lab.wait import wait_for
from nicbus_netagent.kernel import links
from nicbus_netagent.kernel.netlink import Netlink

READINESS_PERIOD_S = 10


def _add_links(rig: Rig, parent: str, names: list[str], gap_s: float) -> float:
    """Returns when the last was made."""
    with rig.node.entered(), Netlink() as route:
        below = links.get(route, parent)
        assert below
        for name in names:
            time.sleep(gap_s)
            links.create(route, name, "macvlan", {"IFLA_MACVLAN_MODE": 4}, parent=below.index)
        return time.time()


def appearing(stage: Stage) -> None:
    """Until a watch on the API server shows the link. Each change follows a quiet time."""
    size = stage.size
    scenes = [(targets.NEW_LINK, [[f"lone{n}"] for n in range(size.turns)], 0.0)]
    for how, gap_s in (("10 ms apart", 0.01), ("back to back", 0.0)):
        title = f"The last of {size.links} links, made {how}, until published"
        many = [f"many{n}" for n in range(size.links)]
        scenes.append((Measure(title, "ms", Target(0.2, 1, PEER)), [many], gap_s))
    for measure, batches, gap_s in scenes:
        with stage.sides(1) as sides:
            for turn, names in enumerate(batches):
                time.sleep(size.quiet_s)
                for side in in_turn(sides, turn + stage.round):
                    made_at = _add_links(side.rig, side.nics[0], names, gap_s)
                    took_ms = (side.rig.slices.when(names[-1:]) - made_at) * 1000
                    stage.table.add(measure, side.who, took_ms)


def _get(side: Side, path: str) -> None:
    status, page = http_get(side.rig.node, HTTP_PORT, path)
    if status != 200:
        raise LabError(f"{path} of {side.who} gave {status}: {page}")


@contextlib.contextmanager
def _readiness_probes(sides: list[Side]) -> Iterator[None]:
    is_over = threading.Event()

    def probe() -> None:
        while not is_over.wait(READINESS_PERIOD_S):
            for side in sides:
                _get(side, "/healthz")

    with ThreadPoolExecutor() as pool:
        probing = pool.submit(probe)
        try:
            yield
        finally:
            is_over.set()
        probing.result()


def idle(stage: Stage) -> Iterator[float]:
    """A node with 8 free NICs, in the minute after a scrape of its metrics.

    Each driver answers the readiness probe that its chart has. The liveness probes of nicbus's
    chart are commands that the runtime starts. They are not run here, and not counted.
    """
    with stage.sides(8) as sides:
        for side in sides:
            _get(side, "/metrics")
        with _readiness_probes(sides):
            time.sleep(stage.size.quiet_s * 2)
            began_at = time.monotonic()
            before_s = [meters.cpu_s(side.running.pids) for side in sides]
            yield stage.size.rest_s
            for side, used_s in zip(sides, before_s, strict=True):
                share = (meters.cpu_s(side.running.pids) - used_s) / (time.monotonic() - began_at)
                stage.table.add(targets.IDLE_CPU, side.who, share * 100)
        for side in sides:
            stage.table.add(targets.IDLE_MEMORY, side.who, meters.memory_mib(side.running.pids))
        yield 0


def growing(stage: Stage) -> None:
    """The floor is the same attach as bare netlink calls, on the same node."""
    size, table = stage.size, stage.table
    for count in size.devices:
        target = Target(5) if count == 1000 else None
        start = Measure(f"{count:,} devices: start until all are published", "s", target)
        memory = Measure(f"{count:,} devices: memory", "MiB")
        waited = Measure(f"{count:,} devices: driver time, 1 NIC", "ms")
        with stage.rigs(1) as (rig,):
            names = rig.add_nics(count)
            rig.wait_for_nics()
            timed = [[name] for name in names[: size.few_pods]]
            floors = [floor.attach_s(rig.node, group) * 1000 for group in timed]
            rig.wait_for_nics()
            with rig.driver(NICBUS, names) as running:
                table.add(start, NICBUS, rig.slices.when(names) - running.started_at)
                time.sleep(size.quiet_s)
                table.add(memory, NICBUS, meters.memory_mib(running.pids))
                table.add(waited, NICBUS, *(pods.time_pod(rig, group).driver_ms for group in timed))
                table.add(waited, FLOOR, *floors)


def routes(stage: Stage) -> Iterator[float]:
    """The memory that is kept counts from before the first pod until a minute after the second."""
    table, (few, many), took_s = stage.table, stage.size.routes, []
    with stage.rigs(1) as (rig,):
        names = rig.add_nics(2)
        for name, count in zip(names, (few, many), strict=True):
            prefixes = (f"2001:db8:{n >> 16:x}:{n & 0xFFFF:x}::/64" for n in range(count))
            rig.node.ip(*(f"route add {prefix} dev {name} metric {count}" for prefix in prefixes))
        with rig.driver(NICBUS, names) as running:
            time.sleep(stage.size.quiet_s)
            before_mib = meters.memory_mib(running.pids)
            for name, count in zip(names, (few, many), strict=True):
                started = time.perf_counter()
                rig.wait_start(rig.pod(rig.claim([name])))
                rig.delete_pods()
                _wait_for_routes(rig, name, count)
                took_s.append(time.perf_counter() - started)
                title = f"A pod's start and end, on a NIC with {count:,} routes"
                table.add(Measure(title, "s"), NICBUS, took_s[-1])
            growth = Measure("The second over the first", "", Target(many / few))
            table.add(growth, NICBUS, took_s[1] / took_s[0])
            yield stage.size.rest_s
            kept_mib = meters.memory_mib(running.pids) - before_mib
            table.add(targets.KEPT_AFTER_ROUTES, NICBUS, kept_mib)
            yield 0


def _wait_for_routes(rig: Rig, name: str, count: int) -> None:
    wait_for(
        lambda: rig.node.run("ip", "-6", "route", "show", "dev", name).count("2001:db8") == count,
        f"{name} to have its routes again",
    )
