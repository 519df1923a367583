"""What the driver costs by itself, and as the node's devices grow."""

import time

from bench import meters, pods
from bench.rig import NICBUS, Rig
from bench.table import Measure, Table
from nicbus_netagent.kernel import links
from nicbus_netagent.kernel.netlink import Netlink

IDLE_S = 60  # Long enough for every periodic job to run once.
QUIET_S = 2.5  # Long enough for a driver that limits its scans to be ready for another.
CHURN_PODS = 1000


def _add_links(rig: Rig, parent: str, names: list[str]) -> float:
    """Returns when the last was made."""
    with rig.node.entered(), Netlink() as route:
        below = links.get(route, parent)
        assert below
        for name in names:
            links.create(route, name, "macvlan", {"IFLA_MACVLAN_MODE": 4}, parent=below.index)
        return time.perf_counter()


def appearing(rig: Rig, table: Table, who: str) -> None:
    alone = Measure("Link appears until it is in a slice, alone", "ms", "1.0x peer, under 100 ms")
    last = Measure("The same, as the last of 100 in a burst", "ms", "0.2x peer")
    with rig.nics(1) as (parent,), rig.driver(who, [parent]):
        batches = [(alone, [f"lone{n}"]) for n in range(4)]
        for measure, names in [*batches, (last, [f"many{n}" for n in range(100)])]:
            time.sleep(QUIET_S)
            made_at = _add_links(rig, parent, names)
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
        with rig.nics(count) as names, rig.driver(who, names) as running:
            took_s = rig.slices.when(names) - running.started_at
            target = "5 s" if count == 1000 else "linear"
            table.add(
                Measure(f"{count:,} devices: start until all are published", "s", target),
                who,
                took_s,
            )
            memory = Measure(f"{count:,} devices: memory, PSS", "MiB", "linear")
            table.add(memory, who, meters.pss_mib(running.pids))
            attach = Measure(f"{count:,} devices: attach", "ms", "flat")
            table.add(attach, who, *(pods.time_pod(rig, [name])[1] for name in names[:8]))


def churn(rig: Rig, table: Table, who: str) -> None:
    if who != NICBUS:
        return
    with rig.nics(1000) as names, rig.driver(who, names) as running:
        for started in range(pods.BURST, CHURN_PODS + pods.BURST, pods.BURST):
            pods.start_burst(rig, names)
            if started == pods.BURST:
                title, target = f"Memory with 1,000 devices and {pods.BURST} pods", "idle + 60 MiB"
                table.add(Measure(title, "MiB", target), who, meters.pss_mib(running.pids))
            elif started >= CHURN_PODS:
                title = f"The same, after {started:,} pod starts"
                table.add(Measure(title, "MiB", "flat"), who, meters.pss_mib(running.pids))
            rig.delete_pods()
