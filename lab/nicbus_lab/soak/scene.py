"""The node under test, and the tally that every part of the soak writes to."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from nicbus_lab.api import Object
from nicbus_lab.cluster import Cluster
from nicbus_lab.driver import Driver
from nicbus_lab.process import Process
from nicbus_lab.soak.delays import Delays
from nicbus_lab.soak.node_network import NodeNetwork
from nicbus_lab.wait import NOT_YET
from nicbus_lab.witness import Witness

T = TypeVar("T")

SHARED, BRIDGE = "shared0", "bridge0"
POOL = "198.51.100."
MAX_SLOTS = 60
FLAGS = (
    f'--share=attributes["dra.net/ifName"].StringValue in ["{SHARED}", "{BRIDGE}"]',
    "--reconcile-interval=10s",
)
# The kubelet may let 90 s pass before it retries, and one fault may follow another.
PATIENCE_S = 240.0


class Broken(Exception):
    """A promise was not kept."""


@dataclass(frozen=True)
class Plan:
    seed: int = 1
    pods: int = 1000
    faults: int = 200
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
        for name in (SHARED, *map(nic_name, slots)):
            self.add_nic(name)
        self.node.ip(f"link add {BRIDGE} address 02:00:00:50:01:00 up type bridge")
        self.network = NodeNetwork(cluster)
        self.witness = Witness(cluster, self.node)
        self.driver = driver_type(self.node, *FLAGS).start()
        self.over = threading.Event()
        self.counts: Counter[str] = Counter()
        self.faults: Counter[str] = Counter()
        self.broken: list[str] = []
        self.links_lost: list[tuple[str, float]] = []  # Each one's name, and when.
        self.stopped: set[Process] = set()  # Those of the driver that were asked to exit.
        self.delays = Delays()
        self.kubelet_started_at = 0.0
        self._lock = threading.Lock()

    def add_nic(self, name: str, mac: str = "") -> None:
        """Add the shared parent or a slot's NIC, with the settings that it must come back with."""
        if name == SHARED:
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

    def fail(self, message: str) -> None:
        if message not in self.broken:
            self.broken.append(message)
            self.say(f"BROKEN: {message}")
