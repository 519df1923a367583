"""A whole soak: churn and faults, then the final checks, then the report."""

import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from nicbus_lab.cluster import Cluster
from nicbus_lab.driver import PARTS, Driver
from nicbus_lab.soak import audit, traffic, upkeep
from nicbus_lab.soak.changes import Operator
from nicbus_lab.soak.churn import CHILD, Slot
from nicbus_lab.soak.faults import Faults
from nicbus_lab.soak.isolation import Isolation
from nicbus_lab.soak.scene import CALM_SHARE, PARENTS, STARTED, Broken, Plan, Scene, insist

FAULTS_AT_ONCE, CHANGES_AT_ONCE = 2, 3
# A library's idle connections, and sockets that are opened at first use.
SPARE_DESCRIPTORS = 4


@dataclass(frozen=True)
class Outcome:
    scene: Scene
    seconds: float
    before: dict[str, audit.Usage]
    after: dict[str, audit.Usage]

    def lines(self) -> Iterator[str]:
        scene, plan = self.scene, self.scene.plan
        pods, faults = scene.counts[STARTED], scene.faults.total()
        changes = scene.changes.total()
        yield (
            f"seed {plan.seed}: {pods} pod starts, {faults} faults and {changes} changes "
            f"in {self.seconds:.0f} s"
        )
        if pods < plan.pods or faults < plan.faults or changes < plan.changes:
            yield f"the limit of {plan.minutes:g} minutes cut the run short"
        for tally in (scene.counts, scene.faults, scene.changes):
            yield from (f"{count:7}  {name}" for name, count in sorted(tally.items()))
        yield from scene.delays.lines()
        yield f"{'':10}{'PSS, MiB':>16}{'descriptors':>14}"
        for part in PARTS:
            start, end = self.before[part], self.after[part]
            yield (
                f"{part:10}{start.pss_mib:7.1f} to {end.pss_mib:5.1f}"
                f"{len(start.descriptors):7} to {len(end.descriptors):3}"
            )
        yield from (f"BROKEN: {message}" for message in scene.broken)
        if not scene.broken:
            yield "every promise was kept"


def soak(
    cluster: Cluster, plan: Plan, say: Callable[[str], None], driver_type: type[Driver] = Driver
) -> Outcome:
    """It changes the node's default route, so give it a cluster of its own."""
    scene = Scene(cluster, plan, say, driver_type)
    cluster.wait_published(*scene.pictures, *PARENTS)
    before, began = audit.usage(scene), time.monotonic()
    slots, faults = [Slot(scene, number) for number in range(plan.slots)], Faults(scene)
    operator, churned = Operator(scene), threading.Event()
    _start(scene, lambda: upkeep.keep_moving(scene, churned))
    with operator.residents():
        churning = [_start(scene, slot.run) for slot in slots]
        hurting = [_start(scene, faults.run) for _ in range(FAULTS_AT_ONCE)]
        hurting += [_start(scene, operator.run) for _ in range(CHANGES_AT_ONCE)]
        try:
            _watch(scene, operator.isolation, hurting, deadline=began + plan.minutes * 60)
        finally:
            scene.over.set()
        scene.say("waiting for the last pods")
        for thread in hurting:
            thread.join()
    for thread in churning:
        thread.join()
    churned.set()
    _check_what_others_paid(scene)
    _check_the_end(scene, before)
    for slot in slots:
        slot.judge()
    if not all(map(scene.driver.is_running, PARTS)):
        raise Broken("; ".join(scene.broken))
    after = insist(lambda: audit.usage(scene), "the processes' descriptors")
    return Outcome(scene, time.monotonic() - began, before, after)


def _start(scene: Scene, work: Callable[[], None]) -> threading.Thread:
    def guarded() -> None:
        try:
            work()
        except Exception as error:
            scene.fail(f"the soak can't go on: {error!r}")
            scene.over.set()

    thread = threading.Thread(target=guarded, daemon=True)
    thread.start()
    return thread


def _watch(
    scene: Scene, isolation: Isolation, hurting: list[threading.Thread], deadline: float
) -> None:
    plan, calm_from = scene.plan, 0
    while not scene.over.wait(1) and time.monotonic() < deadline:
        for address in audit.duplicates(scene.node, CHILD):
            scene.fail(f"two pods have {address}")
        _check_processes(scene)
        _check_routes(scene)
        isolation.check()
        started = scene.counts[STARTED]
        if any(thread.is_alive() for thread in hurting):
            calm_from = started
        elif started >= max(plan.pods, calm_from + plan.pods * CALM_SHARE):
            return


def _check_processes(scene: Scene) -> None:
    processes = {part: scene.driver[part] for part in PARTS}
    for part, process in (processes | {"the controller": scene.controller.process}).items():
        if (status := process.poll()) not in (None, -9) and process not in scene.stopped:
            scene.fail(f"{part} exited by itself with {status}")
            scene.over.set()


def _check_routes(scene: Scene) -> None:
    if lost := scene.network.lost_routes():
        scene.fail(f"the node has lost its routes {lost}")
        scene.over.set()


def _check_what_others_paid(scene: Scene) -> None:
    _check_routes(scene)
    if taken := insist(scene.network.end_catch_all, "the catch-all claim's status"):
        scene.fail(f"a catch-all claim was given {taken}, which the node needs")
    if not scene.delays.are_acceptable():
        scene.fail(f"slow links delayed other pods: {'; '.join(scene.delays.lines())}")


def _check_the_end(scene: Scene, before: dict[str, audit.Usage]) -> None:
    def nothing_is_left() -> None:
        pods = [f"pod {pod['metadata']['name']}" for pod in scene.cluster.api.list("Pod")]
        if left := pods + audit.leftovers(scene.node):
            raise LookupError(left)

    def nics_are_back() -> None:
        for name in scene.pictures:
            audit.check_nic(scene, name)
        traffic.require_offered(scene, [*scene.pictures, *PARENTS])

    def descriptors_are_closed() -> None:
        for part, (_, now) in audit.usage(scene).items():
            then = before[part].descriptors
            held = [path for path in now if path.startswith(("net:", "/run/netns", audit.PINS))]
            if len(now) > len(then) + SPARE_DESCRIPTORS or not set(held) <= set(then):
                raise LookupError(f"{part} had {then}, and has {now}")

    _check_processes(scene)
    for check, what, timeout_s in (
        (nothing_is_left, "nothing to be left", 150),
        (nics_are_back, "every NIC to be as it was", 60),
        (descriptors_are_closed, "descriptors to be closed", 90),
    ):
        try:
            insist(check, what, timeout_s)
        except Broken as broken:
            scene.fail(str(broken))
