"""How soon a pod runs once what it waited for has come. The kubelet has its usual retry times.

An obstacle stays for at least a minute. The peer's pod is then left to the kubelet's next retry,
which may be anything up to 90 s away.
"""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from bench import targets
from bench.rig import SHARE, SHARED, Rig
from bench.stage import Stage, in_turn
from bench.table import NICBUS, Measure, Target
from nicbus.kube import locks
from nicbus_lab import workloads
from nicbus_lab.api import Object
from nicbus_lab.errors import LabError
from nicbus_lab.wait import wait_for
from nicbus_lab.workloads import Claim, Pod

FULL_SUBNET, ONLY_ADDRESS, GATEWAY = "198.51.100.0/24", "198.51.100.20", "203.0.113.1"


class Obstacle(NamedTuple):
    measure: Measure
    who: str
    rig: Rig
    pod: Pod
    remove: Callable[[], object]


def _held_up(pod: Pod, *claims: Claim) -> Pod:
    def has_warning() -> bool:
        return any(e["type"] == "Warning" for subject in (pod, *claims) for e in subject.events())

    wait_for(has_warning, f"{pod} to be held up")
    return pod


def _claim_of_class(rig: Rig, link: str, class_name: str, config: Object) -> Claim:
    rig.cluster.api.apply(workloads.device_class(class_name, config))
    return rig.claim([link], class_name)


def _missing_device(who: str, rig: Rig, name: str) -> Obstacle:
    """It goes once the scheduler has chosen it, and before the kubelet can ask for it."""
    kubelet, mac = rig.node.daemons["kubelet"], rig.node.nics[name].mac
    kubelet.freeze()
    pod = rig.pod(claim := rig.claim([name]))
    rig.bindings.when(pod)
    rig.node.remove_nic(name)
    kubelet.thaw()
    _held_up(pod, claim)
    return Obstacle(targets.DEVICE_BACK, who, rig, pod, lambda: rig.node.add_nic(name, mac=mac))


def _full_pool(rig: Rig) -> Obstacle:
    """Its one address is freed as by another node."""
    api = rig.cluster.api
    labels = {locks.MANAGED_BY: "dra.net", locks.SUBNET: locks.subnet_label(FULL_SUBNET)}
    api.create(
        {
            "kind": "IPAddress",
            "metadata": {"name": ONLY_ADDRESS, "labels": labels},
            "spec": {"parentRef": {"resource": "nodes", "name": "other"}},
        }
    )
    pool = {"subnet": FULL_SUBNET, "rangeStart": ONLY_ADDRESS, "rangeEnd": ONLY_ADDRESS}
    claim = _claim_of_class(rig, SHARED, "full-pool", {"ipam": {"ranges": [pool]}})
    measure = Measure("An address is freed until its pod runs", "s", targets.SOON)
    pod = _held_up(rig.pod(claim), claim)
    return Obstacle(measure, NICBUS, rig, pod, lambda: api.delete("IPAddress", ONLY_ADDRESS))


def _silent_gateway(rig: Rig, name: str) -> Obstacle:
    ipam = {"ranges": [{"subnet": "203.0.113.0/24", "gateway": GATEWAY}]}
    config = {"ipam": ipam, "verify": {"gateway": True}}
    pod = rig.pod(_claim_of_class(rig, name, "verified", config))
    pod.wait_event("NetworkUnreachable")
    measure = Measure("A path that `verify` checks returns until its pod runs", "s", targets.SOON)
    switch, port = rig.cluster.switch, rig.node.nics[name].port
    return Obstacle(measure, NICBUS, rig, pod, lambda: switch.add_address(f"{GATEWAY}/24", port))


def _time_ends(stage: Stage, waiting: list[Obstacle]) -> Iterator[float]:
    yield stage.size.rest_s
    removed_at = []
    for measure, who, rig, pod, remove in waiting:
        if rig.start_of(pod):
            raise LabError(f"{pod} did not wait: {measure.title}")
        removed_at.append(time.time())
        remove()
        if who == NICBUS:  # One at a time. The peer's may take long, and are collected later.
            rig.wait_start(pod)
    yield 0
    for (measure, who, rig, pod, _), at in zip(waiting, removed_at, strict=True):
        stage.table.add(measure, who, rig.wait_start(pod).at - at)


def obstacles(stage: Stage) -> Iterator[float]:
    with stage.rigs(len(stage.drivers)) as rigs, contextlib.ExitStack() as stack:
        waiting = []
        for who, rig in zip(stage.drivers, rigs, strict=True):
            names = rig.add_nics(2) + rig.add_nics(1, "shared")
            stack.enter_context(rig.driver(who, names, SHARE))
            waiting.append(_missing_device(who, rig, names[0]))
            if who == NICBUS:  # The peer has neither pools nor checks.
                waiting += [_full_pool(rig), _silent_gateway(rig, names[1])]
        yield from _time_ends(stage, waiting)


def outage(stage: Stage) -> Iterator[float]:
    with stage.sides(1) as sides:
        waiting = []
        for side in sides:
            side.running.plugin.kill()
            pod = _held_up(side.rig.pod(side.rig.claim(side.nics)))
            restart = side.running.restart
            waiting.append(Obstacle(targets.DRIVER_BACK, side.who, side.rig, pod, restart))
        yield from _time_ends(stage, waiting)


def starting(stage: Stage) -> None:
    """From `nicbus bus-init` until the slices are stored, and the kubelet and NRI are joined."""
    runs = Measure("Start until a pod that was Pending runs", "s", targets.AS_PEER, (100,))
    with stage.rigs(len(stage.drivers)) as rigs, contextlib.ExitStack() as stack:
        sides = [(who, rig, rig.add_nics(8)) for who, rig in zip(stage.drivers, rigs, strict=True)]
        for who, rig, names in in_turn(sides, stage.round // 2):
            rig.wait_for_nics()
            pod = _held_up(rig.pod(rig.claim(names[:1])))
            running = stack.enter_context(rig.driver(who, names))
            stage.table.add(targets.START, who, running.ready_at - running.started_at)
            stage.table.add(runs, who, rig.wait_start(pod).at - running.started_at)
        for rig in rigs:
            rig.delete_pods(wait=False)


def slow_carrier(stage: Stage) -> None:
    """A dormant link has no carrier after its move, until it is told that it has.

    The peer is left out, as it starts containers without carrier.
    """
    size, inside = stage.size, [f"net{number + 1}" for number in range(8)]
    title = f"8 NICs whose carrier takes {size.carrier_s:g} s: from the last to the container"
    with stage.sides(8, drivers=[NICBUS]) as (side,):
        rig = side.rig
        rig.node.ip(*(f"link set {name} mode dormant" for name in side.nics))
        pod = rig.pod(rig.claim(side.nics))
        wait_for(lambda: all(pod.net.addresses(name) for name in inside), "the NICs to move")
        time.sleep(size.carrier_s)
        if rig.start_of(pod):
            raise LabError(f"{pod} did not wait for carrier")
        pod.net.ip(*(f"link set {name} state up" for name in inside))
        up_at = time.time()
        stage.table.add(Measure(title, "s", Target(0.5)), NICBUS, rig.wait_start(pod).at - up_at)
