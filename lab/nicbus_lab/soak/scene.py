"""The node under test, and the tally that every part of the soak writes to."""

import json
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from nicbus_lab import witness
from nicbus_lab.api import Object
from nicbus_lab.cluster import Cluster
from nicbus_lab.controller import Controller
from nicbus_lab.driver import Driver
from nicbus_lab.process import Process
from nicbus_lab.soak.delays import Delays
from nicbus_lab.soak.node_network import NodeNetwork
from nicbus_lab.wait import NOT_YET
from nicbus_lab.witness import Witness
from nicbus_lab.workloads import Pod

T = TypeVar("T")

SHARED, BRIDGE = "shared0", "bridge0"  # The parents of the slots' children.
BRIDGE_UPLINK = "bridgeport0"
# Only the operator's pods use these: a parent for classes with `verify`, and an empty bridge.
CHECKED, LONE_BRIDGE = "shared1", "bridge1"
PARENTS = (SHARED, BRIDGE, CHECKED, LONE_BRIDGE)
POOL = "198.51.100."
SWITCH_ADDRESS, CHECKED_GATEWAY = f"{POOL}254", "198.19.0.1"
MAX_SLOTS = 60
VERIFY_INTERVAL_S = 2
FLAGS = (
    f'--share=attributes["dra.net/ifName"].StringValue in {json.dumps(PARENTS)}',
    "--reconcile-interval=10s",
    "--degraded-window=5s",  # Cables are pulled all the time here.
    f"--verify-interval={VERIFY_INTERVAL_S}s",
)
CONTROLLER_FLAGS = ("--retired-node-grace=5s",)
STARTED = "pods started"
# The last pods meet no fault, so that a leak has time to grow in processes that are left alone.
CALM_SHARE = 0.15
# The kubelet may let 90 s pass before it retries, and one fault may follow another.
PATIENCE_S = 240.0


class Broken(Exception):
    """A promise was not kept."""


@dataclass(frozen=True)
class Plan:
    seed: int = 1
    pods: int = 1000
    faults: int = 200
    changes: int = 45  # By the operator.
    slots: int = 40  # Pods in flight.
    minutes: float = 30


def nic_name(slot: int) -> str:
    return f"data{slot}"


def host_address(slot: int) -> str:
    return f"192.0.2.{4 * slot + 1}"


def insist(
    probe: Callable[[], T],
    what: str,
    timeout_s: float = PATIENCE_S,
    anew_at: Callable[[], float] = float,
) -> T:
    """Call `probe` until it raises nothing. Slower than `wait_for`, since many wait at once.

    The time counts from now, or from `anew_at()` if that is later.
    """
    began, pause_s = time.monotonic(), 0.2
    while True:
        try:
            return probe()
        except NOT_YET as error:
            if time.monotonic() > max(began, anew_at()) + timeout_s:
                raise Broken(f"waited {timeout_s:g} s for {what}: {error}") from None
        time.sleep(pause_s)
        pause_s = min(pause_s * 1.5, 1.5)


class Scene:
    def __init__(
        self,
        cluster: Cluster,
        plan: Plan,
        say: Callable[[str], None],
        driver_type: type[Driver] = Driver,
    ) -> None:
        self.cluster, self.plan, self._say = cluster, plan, say
        self.node = cluster.nodes[0]
        self.pictures: dict[str, Object] = {}
        slots = range(plan.slots)
        self.node.ip(
            *(f"rule add from {host_address(n)} table {100 + n} priority {1000 + n}" for n in slots)
        )
        for name in (SHARED, CHECKED, *map(nic_name, slots)):
            self.add_nic(name)
        self.node.add_nic(BRIDGE_UPLINK)
        self.add_bridge()
        self.node.ip(f"link add {LONE_BRIDGE} address 02:00:00:50:01:01 up type bridge")
        for address in (SWITCH_ADDRESS, CHECKED_GATEWAY):
            self.node.switch.add_address(f"{address}/24")
        self.network = NodeNetwork(cluster)
        self.witness = Witness(cluster, self.node)
        self.controller = Controller(cluster, *CONTROLLER_FLAGS).start(wait=False)
        self.driver = driver_type(self.node, *FLAGS).start()
        self.over = threading.Event()
        self.counts: Counter[str] = Counter()
        self.faults: Counter[str] = Counter()
        self.changes: Counter[str] = Counter()
        self.broken: list[str] = []
        self.links_lost: list[tuple[str, float]] = []  # Each link's name, and when.
        self.stopped: set[Process] = set()  # Those of the driver that were asked to exit.
        self.delays = Delays()
        self.kubelet_started_at = 0.0
        self.parents_lock = threading.Lock()  # Held while SHARED or BRIDGE is being changed.
        self._lock = threading.Lock()

    def add_nic(self, name: str, mac: str = "") -> None:
        """Add a shared parent or a slot's NIC, with the settings that it must come back with."""
        if name in PARENTS:
            self.node.add_nic(name, mac=mac)
        else:
            slot = int(name.removeprefix("data"))
            addresses = f"{host_address(slot)}/30", f"2001:db8:{slot + 1}::10/64"
            self.node.add_nic(name, *addresses, mtu=9000, mac=mac, bridge=None)
            gateway = f"192.0.2.{4 * slot + 2}"
            self.node.ip(
                f"link set {name} alias slot{slot} txqueuelen 2000",
                f"route add 198.51.100.0/24 via {gateway} dev {name} table {100 + slot}",
            )
            self.node.write(f"/proc/sys/net/ipv4/conf/{name}/arp_ignore", "1")
        self.pictures[name] = self.node.dump(name)

    def add_bridge(self) -> None:
        self.node.ip(
            f"link add {BRIDGE} address 02:00:00:50:01:00 type bridge",
            f"link set {BRIDGE_UPLINK} master {BRIDGE}",
            f"link set {BRIDGE} up",
        )

    def note_loss(self, link: str) -> None:
        self.links_lost.append((link, witness.now()))

    def await_turn(self, number: int, count: int) -> bool:
        """Spread `count` faults or changes evenly over the pods. False if the run is over."""
        due = number * self.plan.pods * (1 - CALM_SHARE) / count
        while self.counts[STARTED] <= due and not self.over.wait(0.1):
            pass
        return not self.over.is_set()

    def await_gone(self, pod: Pod) -> None:
        def is_gone() -> None:
            if self.cluster.api.find("Pod", pod.name):
                raise LookupError("it is still there")

        self.await_kubelet(is_gone, f"{pod} to go")

    def await_kubelet(self, probe: Callable[[], T], what: str) -> T:
        """A kubelet that restarts begins its timers anew, its garbage collector's among them."""
        return insist(probe, what, anew_at=lambda: self.kubelet_started_at)

    def say(self, message: str) -> None:
        with self._lock:
            self._say(f"{time.strftime('%H:%M:%S')} {message}")

    def count(self, *names: str) -> None:
        with self._lock:
            self.counts.update(names)

    def count_fault(self, name: str) -> None:
        with self._lock:
            self.faults[name] += 1

    def count_change(self, name: str) -> None:
        with self._lock:
            self.changes[name] += 1

    def fail(self, message: str) -> None:
        if message not in self.broken:
            self.broken.append(message)
            self.say(f"BROKEN: {message}")
