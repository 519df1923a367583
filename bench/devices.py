"""What the driver costs by itself, and as the node's devices grow."""

import time

from bench import floor, meters, pods
from bench.rig import NICBUS, Rig
from bench.table import FLOOR, Measure, Table
from nicbus_netagent.kernel import links
from nicbus_netagent.kernel.netlink import Netlink

IDLE_S = 60  # Long enough for every periodic job to run once.
QUIET_S = 2.5  # Long enough for a driver that limits its scans to be ready for another.
CHURN_BURSTS = 10


def _add_links(rig: Rig, parent: str, names: list[str], gap_s: float) -> float:
    """Returns when the last was made."""
    with rig.node.entered(), Netlink() as route:
        below = links.get(route, parent)
        assert below
        for name in names:
            time.sleep(gap_s)
            links.create(route, name, "macvlan", {"IFLA_MACVLAN_MODE": 4}, parent=below.index)
        return time.perf_counter()


def appearing(rig: Rig, table: Table, who: str) -> None:
    alone = Measure("Link appears until it is in a slice, alone", "ms", "1.0x peer, under 100 ms")
    many = [f"many{n}" for n in range(100)]
    scenes = [(alone, [[f"lone{n}"] for n in range(4)], 0.0)]
    for how, gap_s in (("made 10 ms apart", 0.01), ("made back to back", 0.0)):
        scenes += [
            (Measure(f"The same, as the last of 100 {how}", "ms", "0.2x peer"), [many], gap_s)
        ]
    for measure, batches, gap_s in scenes:
        with rig.nics(1) as (parent,), rig.driver(who, [parent]):
            for names in batches:
                time.sleep(QUIET_S)
                made_at = _add_links(rig, parent, names, gap_s)
                table.add(measure, who, (rig.slices.when(names[-1:]) - made_at) * 1000)


def starting(rig: Rig, table: Table, who: str) -> None:
    with rig.nics(8) as names, rig.driver(who, names) as running:
        took_s = time.perf_counter() - running.started_at
        table.add(Measure("Start until registered and published", "s", "2 s"), who, took_s)


def idle(rig: Rig, table: Table, who: str) -> None:
    with rig.nics(8) as names, rig.driver(who, names) as running:
        time.sleep(QUIET_S)
        before_s = meters.cpu_s(running.pids)
        time.sleep(IDLE_S)
        percent = (meters.cpu_s(running.pids) - before_s) / IDLE_S * 100
        table.add(Measure("Idle CPU", "% of a core", "0.5%"), who, percent)
        memory = Measure("Idle memory, PSS", "MiB", "150 MiB, 200 at worst")
        table.add(memory, who, meters.pss_mib(running.pids))


def growing(rig: Rig, table: Table, who: str) -> None:
    for count in (100, 1000, 4000) if who == NICBUS else ():
        target = "5 s" if count == 1000 else "linear"
        start = Measure(f"{count:,} devices: start until all are published", "s", target)
        memory = Measure(f"{count:,} devices: memory, PSS", "MiB", "linear")
        attach = Measure(f"{count:,} devices: attach", "ms", "flat", against=FLOOR)
        with rig.nics(count) as names:
            timed = [[name] for name in names[: 2 * pods.PODS_A_ROUND]]
            floors = [floor.attach_s(rig.node, one, child=False) * 1000 for one in timed]
            with rig.driver(who, names) as running:
                table.add(start, who, rig.slices.when(names) - running.started_at)
                time.sleep(QUIET_S)
                table.add(memory, who, meters.pss_mib(running.pids))
                table.add(attach, who, *(pods.time_pod(rig, one)[1] for one in timed))
                table.add(attach, FLOOR, *floors)


def churn(rig: Rig, table: Table, who: str) -> None:
    if who != NICBUS:
        return
    with rig.nics(1000) as names, rig.driver(who, names) as running:
        for burst in range(1, CHURN_BURSTS + 1):
            pods.start_burst(rig, names)
            title, target = f"The same, after {burst * pods.BURST:,} pod starts", "flat"
            if burst == 1:
                title, target = f"Memory with 1,000 devices and {pods.BURST} pods", "idle + 60 MiB"
            if burst % 3 == 1:
                table.add(Measure(title, "MiB", target), who, meters.pss_mib(running.pids))
            rig.delete_pods()
