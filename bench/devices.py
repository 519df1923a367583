"""What the driver costs by itself, and as the node's devices grow."""

import time

from bench import floor, meters, pods
from bench.rig import Rig
from bench.table import FLOOR, NICBUS, PEER, Measure, Table, Target
from nicbus_lab.wait import wait_for
from nicbus_netagent.kernel import links
from nicbus_netagent.kernel.netlink import Netlink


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
    alone = Measure("Link appears until it is in a slice, alone", "ms", pods.AS_PEER)
    many = [f"many{n}" for n in range(rig.size.links)]
    scenes = [(alone, [[f"lone{n}"] for n in range(rig.size.turns)], 0.0)]
    for how, gap_s in (("made 10 ms apart", 0.01), ("made back to back", 0.0)):
        title = f"The same, as the last of {len(many)} {how}"
        scenes += [(Measure(title, "ms", Target(0.2, 1, PEER)), [many], gap_s)]
    for measure, batches, gap_s in scenes:
        with rig.nics(1) as (parent,), rig.driver(who, [parent]):
            for names in batches:
                time.sleep(rig.size.quiet_s)
                made_at = _add_links(rig, parent, names, gap_s)
                table.add(measure, who, (rig.slices.when(names[-1:]) - made_at) * 1000)


def idle(rig: Rig, table: Table, who: str) -> None:
    with rig.nics(8) as names, rig.driver(who, names) as running:
        time.sleep(rig.size.quiet_s)
        before_s = meters.cpu_s(running.pids)
        time.sleep(rig.size.idle_s)
        percent = (meters.cpu_s(running.pids) - before_s) / rig.size.idle_s * 100
        table.add(Measure("Idle CPU", "% of a core", Target(1.5, of=PEER)), who, percent)
        memory = Measure("Idle memory, PSS", "MiB", Target(130, 150))
        table.add(memory, who, meters.pss_mib(running.pids))


def growing(rig: Rig, table: Table, who: str) -> None:
    for count in rig.size.devices if who == NICBUS else ():
        target = Target(5) if count == 1000 else None
        start = Measure(f"{count:,} devices: start until all are published", "s", target)
        memory = Measure(f"{count:,} devices: memory, PSS", "MiB")
        waited = Measure(f"{count:,} devices: driver time per pod", "ms")
        with rig.nics(count) as names:
            timed = [[name] for name in names[: rig.size.pods]]
            floors = [floor.attach_s(rig.node, group) * 1000 for group in timed]
            with rig.driver(who, names) as running:
                table.add(start, who, rig.slices.when(names) - running.started_at)
                time.sleep(rig.size.quiet_s)
                table.add(memory, who, meters.pss_mib(running.pids))
                table.add(waited, who, *(pods.driver_ms(rig, group) for group in timed))
                table.add(waited, FLOOR, *floors)


def churn(rig: Rig, table: Table, who: str) -> None:
    if who != NICBUS:
        return
    size = rig.size
    with rig.nics(size.churn_devices) as names, rig.driver(who, names) as running:
        for burst in range(1, size.bursts + 1):
            pods.start_burst(rig, names)
            title = f"The same, after {burst * size.burst:,} pod starts"
            if burst == 1:
                title = f"Memory with {len(names):,} devices and {size.burst} pods"
            if burst % 3 == 1:
                table.add(Measure(title, "MiB"), who, meters.pss_mib(running.pids))
            rig.delete_pods()


def routes(rig: Rig, table: Table, who: str) -> None:
    if who != NICBUS:
        return
    (few, many), took_s = rig.size.routes, []
    with rig.nics(2) as names:
        for name, count in zip(names, (few, many), strict=True):
            prefixes = (f"2001:db8:{n >> 16:x}:{n & 0xFFFF:x}::/64" for n in range(count))
            rig.node.ip(*(f"route add {prefix} dev {name} metric {count}" for prefix in prefixes))
        with rig.driver(who, names) as running:
            time.sleep(rig.size.quiet_s)
            before_mib = meters.pss_mib(running.pids)
            for name, count in zip(names, (few, many), strict=True):
                started = time.perf_counter()
                rig.wait_started([rig.pod([name])])
                rig.delete_pods()
                _wait_for_routes(rig, name, count)
                took_s.append(time.perf_counter() - started)
                title = f"A pod's start and end, on a NIC with {count:,} routes"
                table.add(Measure(title, "s"), who, took_s[-1])
            table.add(
                Measure("The second over the first", "", Target(many / few)),
                who,
                took_s[1] / took_s[0],
            )
            time.sleep(rig.size.idle_s)
            kept = Measure("Memory that stays after both", "MiB", Target(20))
            table.add(kept, who, meters.pss_mib(running.pids) - before_mib)


def _wait_for_routes(rig: Rig, name: str, count: int) -> None:
    wait_for(
        lambda: rig.node.run("ip", "-6", "route", "show", "dev", name).count("2001:db8") == count,
        f"{name} to have its routes again",
    )
