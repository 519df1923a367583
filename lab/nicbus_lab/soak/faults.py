"""The faults. They are dealt from a shuffled deck, so that even a short run meets many kinds."""

import contextlib
import random
import threading
import time
from collections.abc import Iterator
from ipaddress import ip_network
from typing import NamedTuple

from nicbus_lab import workloads
from nicbus_lab.api import Object
from nicbus_lab.driver import PARTS
from nicbus_lab.soak import audit
from nicbus_lab.soak.churn import create
from nicbus_lab.soak.scene import PATIENCE_S, SHARED, STARTED, Scene, insist, nic_name
from nicbus_lab.soak.trials import Trials
from nicbus_lab.wait import wait_for

API = "kube-apiserver"
_DEAD_SUBNET = "198.19.128.0/17"


class Fault(NamedTuple):
    verb: str
    target: str
    delay_s: float = 0
    lasts_s: float = 0
    pick: float = 0


DECK = [
    *[Fault(verb, part) for verb in ("kill", "freeze") for part in PARTS] * 2,
    *[Fault("kill", part) for part in ("netagent", "plugin")] * 2,
    *[Fault("kill", "sandbox")] * 6,
    *[Fault("restart", "containerd"), Fault("restart", "kubelet")] * 2,
    Fault("freeze", API),
    Fault("restart", API),
    *[Fault("lose", "NIC"), Fault("unplug", "NIC")] * 2,
    *[Fault(verb, "parent") for verb in ("lose", "unplug", "dormant")],
    Fault("restart", "nicbus"),
    *[Fault(verb, "controller") for verb in ("kill", "kill", "freeze")],
]
# A freeze may be shorter or longer than the runtime's limit of 2 s.
_LASTS_S = {"freeze": (0.5, 5), "lose": (0.5, 8), "unplug": (2, 8), "dormant": (2, 8)}


def deal(seed: int, count: int) -> list[Fault]:
    dice, dealt = random.Random(f"{seed}/faults"), list[Fault]()
    while len(dealt) < count:
        for card in dice.sample(DECK, len(DECK)):
            lasts_s = dice.uniform(*_LASTS_S.get(card.verb, (0, 2)))
            dealt.append(Fault(card.verb, card.target, dice.random(), lasts_s, dice.random()))
    return dealt[:count]


def _dead_nodes_lock(address: str) -> Object:
    labels = {"ipaddress.kubernetes.io/managed-by": "dra.net", "dra.net/claim-uid": "gone"}
    claim = {"group": "resource.k8s.io", "resource": "resourceclaims", "name": "gone"}
    return {
        "kind": "IPAddress",
        "metadata": {"name": address, "labels": labels, "annotations": {"dra.net/node": "dead"}},
        "spec": {"parentRef": claim | {"namespace": "default"}},
    }


class Faults:
    """Call `run` from several threads, and faults overlap. They keep pace with the pods."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self._node, self._driver = scene, scene.node, scene.driver
        self._next = enumerate(deal(scene.plan.seed, scene.plan.faults))
        self._locks = {card.target: threading.Lock() for card in DECK}
        self._trials = Trials(scene)
        self._dead_addresses = map(str, ip_network(_DEAD_SUBNET).hosts())

    def run(self) -> None:
        scene = self._scene
        for number, fault in self._next:
            if not scene.await_turn(number, scene.plan.faults) or scene.over.wait(fault.delay_s):
                return
            with self._turn(fault), self._watching_the_plugin(fault):
                name = f"{fault.verb} {fault.target}"
                scene.say(f"fault {number + 1}, after {scene.counts[STARTED]} pods: {name}")
                self._inflict(fault)
                scene.count_fault(name)

    @contextlib.contextmanager
    def _turn(self, fault: Fault) -> Iterator[None]:
        alone = fault.verb == "lose" or fault.target in ("parent", "nicbus")
        # A kubelet that starts with no runtime exits, so those two take turns.
        own = "containerd" if fault.target == "kubelet" else fault.target
        with contextlib.ExitStack() as stack:
            if alone:
                stack.enter_context(self._scene.parents_lock)
            for name in self._locks if alone else [own]:
                stack.enter_context(self._locks[name])
            if alone:
                self._trials.wait_for_calm()
            yield

    def _inflict(self, fault: Fault) -> None:
        nic = nic_name(int(fault.pick * self._scene.plan.slots))
        match fault.verb, fault.target:
            case "lose", target:
                self._trials.lose_link(nic if target == "NIC" else SHARED, fault.lasts_s)
            case how, "parent":
                self._trials.slow_parent(how, fault.lasts_s)
            case _, "nicbus":
                self._trials.restart_driver(3 + fault.lasts_s)
            case _, "controller":
                self._hurt_controller(fault)
            case _, "NIC":
                self._node.nics[nic].set_carrier(False)
                time.sleep(fault.lasts_s)
                self._node.nics[nic].set_carrier(True)
            case _:
                self._hurt_process(fault)

    def _hurt_controller(self, fault: Fault) -> None:
        """Meanwhile it is given work: a dead node's lock, which must be gone by the end."""
        controller, api = self._scene.controller, self._scene.cluster.api
        lock = _dead_nodes_lock(next(self._dead_addresses))
        is_kill = fault.verb == "kill"
        (controller.process.kill if is_kill else controller.process.freeze)()
        create(lambda: api.create(lock), dict)
        time.sleep(fault.lasts_s)
        if is_kill:
            controller.start(wait=False)
        else:
            controller.process.thaw()

    def _hurt_process(self, fault: Fault) -> None:
        target = fault.target
        server = self._scene.cluster.control_plane if target == API else self._node
        if target == "sandbox":
            insist(lambda: self._kill_a_sandbox(fault.pick), "a sandbox to kill")
        elif fault.verb == "freeze":
            process = self._driver[target] if target in PARTS else server.daemons[target]
            process.freeze()
            time.sleep(fault.lasts_s)
            process.thaw()
        elif fault.verb == "kill":
            self._driver.kill(target)
            time.sleep(fault.lasts_s)
            self._driver.start(target, wait=False)
        else:
            server.stop(target)
            time.sleep(fault.lasts_s)
            server.start(target)
            if target == "kubelet":
                self._scene.kubelet_started_at = time.monotonic()

    def _kill_a_sandbox(self, pick: float) -> None:
        boxes = sorted(task.id for task in workloads.tasks(self._node) if not task.container)
        workloads.kill_task(self._node, boxes[int(pick * len(boxes))])

    @contextlib.contextmanager
    def _watching_the_plugin(self, fault: Fault) -> Iterator[None]:
        if fault.target not in ("plugin", "containerd", "nicbus"):
            yield
            return
        started_after = time.time() if fault.verb == "kill" else 0
        yield
        time.sleep(0.5)  # For a plugin that was frozen to find that the runtime has hung up.
        wait_for(
            lambda: audit.plugin_is_ok(self._node, "nri", started_after),
            "the plugin to reach the runtime again",
            timeout_s=PATIENCE_S,
        )
