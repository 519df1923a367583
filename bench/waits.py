"""How soon a pod runs once what it waited for has come. The kubelet has its usual retry times."""

import time
from collections.abc import Callable
from typing import NamedTuple

from bench.pods import AS_PEER
from bench.rig import SHARE, SHARED, Rig
from bench.table import NICBUS, Measure, Table, Target
from nicbus.kube import locks
from nicbus_lab import witness
from nicbus_lab.errors import LabError
from nicbus_lab.wait import wait_for
from nicbus_lab.workloads import Claim, Pod

ONLY_ADDRESS, GATEWAY = "192.0.2.20", "203.0.113.1"


class Obstacle(NamedTuple):
    what: str
    pod: Pod
    remove: Callable[[], object]


def _held_up(pod: Pod, *claims: Claim) -> Pod:
    def has_warning() -> bool:
        return any(e["type"] == "Warning" for subject in (pod, *claims) for e in subject.events())

    wait_for(has_warning, f"{pod} to be held up")
    return pod


def _missing_device(rig: Rig, name: str) -> Obstacle:
    """It goes once the scheduler has chosen it."""
    kubelet, mac = rig.node.daemons["kubelet"], rig.node.nics[name].mac
    kubelet.freeze()
    pod = rig.witness.pod(*(claims := rig.claims([name])))
    wait_for(lambda: pod.get()["spec"]["nodeName"], f"{pod} to be bound")
    rig.node.remove_nic(name)
    kubelet.thaw()
    return Obstacle("a device", _held_up(pod, *claims), lambda: rig.node.add_nic(name, mac=mac))


def _full_pool(rig: Rig) -> Obstacle:
    """Its one address is freed as by another node."""
    subnet, api = "192.0.2.0/24", rig.cluster.api
    labels = {locks.MANAGED_BY: "dra.net", locks.SUBNET: locks.subnet_label(subnet)}
    api.create(
        {
            "kind": "IPAddress",
            "metadata": {"name": ONLY_ADDRESS, "labels": labels},
            "spec": {"parentRef": {"resource": "nodes", "name": "other"}},
        }
    )
    pool = {"subnet": subnet, "rangeStart": ONLY_ADDRESS, "rangeEnd": ONLY_ADDRESS}
    pod = rig.witness.pod(*(claims := rig.claims([SHARED], ipam={"ranges": [pool]})))
    return Obstacle(
        "an address", _held_up(pod, *claims), lambda: api.delete("IPAddress", ONLY_ADDRESS)
    )


def _silent_gateway(rig: Rig, name: str) -> Obstacle:
    ipam = {"ranges": [{"subnet": "203.0.113.0/24", "gateway": GATEWAY}]}
    pod = rig.witness.pod(*rig.claims([name], ipam=ipam, verify={"gateway": True}))
    pod.wait_event("NetworkUnreachable")
    port = rig.node.nics[name].port
    return Obstacle("a path", pod, lambda: rig.cluster.switch.add_address(f"{GATEWAY}/24", port))


def _time_ends(rig: Rig, table: Table, who: str, waiting: list[Obstacle]) -> None:
    time.sleep(rig.size.wait_s)
    for what, pod, remove in waiting:
        if rig.witness.starts(pod.name):
            raise LabError(f"{pod} did not wait for {what}")
        removed_at = witness.now()
        remove()
        measure = Measure(f"From the end of a wait for {what} until the pod runs", "s", Target(3))
        table.add(measure, who, rig.started_at(pod) - removed_at)


def obstacles(rig: Rig, table: Table, who: str) -> None:
    flags = [SHARE] if who == NICBUS else []
    with (
        rig.nics(2) as names,
        rig.nics(1, "shared"),
        rig.driver(who, [*names, SHARED], *flags),
    ):
        waiting = [_missing_device(rig, names[0])]
        if who == NICBUS:  # The peer has neither pools nor checks.
            waiting += [_full_pool(rig), _silent_gateway(rig, names[1])]
        _time_ends(rig, table, who, waiting)


def outage(rig: Rig, table: Table, who: str) -> None:
    with rig.nics(1) as names, rig.driver(who, names) as running:
        running.plugin.kill()
        pod = _held_up(rig.witness.pod(*rig.claims(names)))
        _time_ends(rig, table, who, [Obstacle("the driver", pod, running.restart)])


def starting(rig: Rig, table: Table, who: str) -> None:
    ready = Measure("Start until registered and published", "s", AS_PEER)
    runs = Measure("Start until a pod that was Pending runs", "s", AS_PEER, (100,))
    with rig.nics(8) as names:
        pod = _held_up(rig.witness.pod(*rig.claims(names[:1])))
        started_at = witness.now()
        with rig.driver(who, names):
            table.add(ready, who, witness.now() - started_at)
            table.add(runs, who, rig.started_at(pod) - started_at)


def slow_carrier(rig: Rig, table: Table, who: str) -> None:
    """A dormant link has no carrier after its move, until it is told that it has."""
    if who != NICBUS:  # The peer starts containers without carrier.
        return
    title = f"8 NICs whose carrier takes {rig.size.carrier_s:g} s: from the last to the container"
    with rig.nics(8) as names, rig.driver(who, names):
        rig.node.ip(*(f"link set {name} mode dormant" for name in names))
        pod = rig.witness.pod(*rig.claims(names))
        inside = [f"net{number + 1}" for number in range(len(names))]
        wait_for(lambda: all(pod.net.addresses(name) for name in inside), "the NICs to move")
        time.sleep(rig.size.carrier_s)
        if rig.witness.starts(pod.name):
            raise LabError(f"{pod} did not wait for carrier")
        pod.net.ip(*(f"link set {name} state up" for name in inside))
        up_at = witness.now()
        table.add(Measure(title, "s", Target(0.5)), who, rig.started_at(pod) - up_at)
