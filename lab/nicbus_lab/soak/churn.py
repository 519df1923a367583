"""One slot's pods, one after another. Each slot has a NIC of its own and uses the shared one."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from nicbus_lab.api import ApiError, Object
from nicbus_lab.soak import audit, traffic
from nicbus_lab.soak.scene import (
    BRIDGE,
    POOL,
    SHARED,
    STARTED,
    Broken,
    Scene,
    host_address,
    insist,
    nic_name,
)
from nicbus_lab.witness import Start
from nicbus_lab.workloads import Claim, Pod

T = TypeVar("T")

WHOLE, CHILD = "net1", "net2"
KINDS = {
    "whole NIC": ((WHOLE,), 45),
    "child": ((CHILD,), 32),
    "whole NIC and child": ((WHOLE, CHILD), 18),
    "no claim": ((), 5),
}
EXCUSED = "container starts without a link that had just been deleted"
# A container that the runtime let through may take this long to run its first command.
START_LAG_S = 5.0
FORGOTTEN, FORGOTTEN_AFTER_S = "pods not started, as the kubelet forgot their reused claim", 60.0


@dataclass(frozen=True)
class Round:
    """All that chance decides about one pod, drawn first so that timing can't shift the draws."""

    kind: str
    listed: bool
    reuse: bool  # Take the claims of the slot's last pod.
    inherit: bool
    meddle: bool
    abandon_after_s: float | None  # Delete it whether or not it has started.
    hold_s: float
    force: bool
    hurry: bool  # Create the next pod without waiting for this one's end.
    bridged: bool = False  # Its child is a veth into the bridge.

    @classmethod
    def draw(cls, dice: random.Random) -> "Round":
        return cls(
            kind=dice.choices(list(KINDS), [weight for _, weight in KINDS.values()])[0],
            listed=dice.random() < 0.5,
            reuse=dice.random() < 0.25,
            inherit=dice.random() < 0.5,
            meddle=dice.random() < 0.2,
            abandon_after_s=dice.uniform(0, 3) if dice.random() < 0.06 else None,
            hold_s=dice.uniform(0, 4),
            force=dice.random() < 0.25,
            hurry=dice.random() < 0.3,
            bridged=dice.random() < 0.3,
        )


@dataclass(frozen=True)
class Held:
    """A claim that a slot has."""

    claim: Claim
    device: str
    address: str  # What the interface's address must be, or start with if it ends in a dot.


def _missing(wanted: dict[str, Held], addresses: dict[str, str]) -> list[str]:
    """The links that lack the address which their claim gives them."""

    def fits(address: str, want: str) -> bool:
        return address.startswith(want) if want.endswith(".") else address == want

    return [
        link for link, held in wanted.items() if not fits(addresses.get(link, ""), held.address)
    ]


def create(make: Callable[[], T], find: Callable[[], T]) -> T:
    """Make an object, though the API server may be away or die meanwhile."""

    def once() -> T:
        try:
            return make()
        except ApiError as error:
            if error.status != 409:
                raise
            return find()  # The API server died between an earlier try and its answer.

    return insist(once, "the API server to take an object")


class Slot:
    def __init__(self, scene: Scene, number: int) -> None:
        self._scene, self._cluster, self._number = scene, scene.cluster, number
        self._dice = random.Random(f"{scene.plan.seed}/slot{number}")
        self._held: dict[str, Held] = {}
        self._made: list[tuple[Pod, Round, dict[str, Held]]] = []

    def run(self) -> None:
        scene = self._scene
        scene.over.wait(self._dice.uniform(0, scene.plan.slots / 4))
        try:
            while not scene.over.is_set():
                self._play(f"s{self._number}-{len(self._made)}", Round.draw(self._dice))
        finally:
            self._drop_claims()

    def judge(self) -> None:
        """Every start of every container, once no more can come."""
        for pod, round_, wanted in self._made:
            for start in self._scene.witness.starts(pod.name):
                self._scene.count("container starts")
                self._check_start(pod, round_, wanted, start)

    def _play(self, name: str, round_: Round) -> None:
        scene, reused = self._scene, round_.reuse and bool(self._held)
        if not reused:
            self._drop_claims()
            self._held = {link: self._claim(name, link, round_) for link in KINDS[round_.kind][0]}
        wanted = dict(self._held)
        claims = [held.claim for held in self._held.values()]
        then = f"ip link set {WHOLE} mtu 1300 txqueuelen 7 promisc on" if round_.meddle else "true"
        pod = create(
            lambda: scene.witness.pod(*claims, name=name, listed=round_.listed, then=then),
            lambda: self._cluster.find_pod(name),
        )
        self._made.append((pod, round_, wanted))
        try:
            if round_.abandon_after_s is None:
                self._see_it_run(pod, round_, wanted, reused)
            else:
                time.sleep(round_.abandon_after_s)
                scene.count("pods deleted while starting")
        except Broken as broken:
            events = insist(pod.events, f"the Events of {pod}")[-4:]
            texts = [f"{event['reason']}: {event.get('message')}" for event in events]
            scene.fail(f"{broken}. Its last Events: {texts}")
        self._end(pod, round_)

    def _claim(self, pod_name: str, link: str, round_: Round) -> Held:
        name, device, address = f"{pod_name}-{link}", nic_name(self._number), ""
        config: Object = {"interface": {"name": link}}
        if link == CHILD:
            # Small, so that addresses are used again and again.
            last = f"{POOL}{self._scene.plan.slots * 2}"
            config["ipam"] = {"ranges": [{"subnet": f"{POOL}0/24", "rangeEnd": last}]}
            device, address = BRIDGE if round_.bridged else SHARED, POOL
            config["interface"]["type"] = "Bridge" if round_.bridged else "Macvlan"
        elif round_.inherit:
            address = host_address(self._number)
        else:
            address = f"203.0.113.{self._number + 1}"
            mac = f"02:00:00:50:00:{self._number:02x}"
            config["interface"] |= {
                "addresses": [f"{address}/24"],
                "mtu": 1400,
                "hardwareAddr": mac,
            }
        claim = create(
            lambda: self._cluster.claim(device, config, name=name),
            lambda: self._cluster.find_claim(name),
        )
        return Held(claim, device, address)

    def _drop_claims(self) -> None:
        while self._held:
            claim = self._held.popitem()[1].claim
            insist(lambda: claim.delete(wait=False), f"{claim} to be deleted")  # noqa: B023

    def _see_it_start(self, pod: Pod, reused: bool) -> bool:
        """False where the kubelet has forgotten the claim, as one pod joined while another left."""
        give_up_at = time.monotonic() + FORGOTTEN_AFTER_S

        def has_started() -> bool:
            if self._scene.witness.starts(pod.name):
                return True
            late = reused and time.monotonic() > give_up_at
            if late and any("unable to get claim info" in e["message"] for e in pod.events()):
                return False
            raise LookupError("it has not")

        return self._scene.await_kubelet(has_started, f"{pod} to start")

    def _see_it_run(self, pod: Pod, round_: Round, wanted: dict[str, Held], reused: bool) -> None:
        scene = self._scene
        if not self._see_it_start(pod, reused):
            scene.count(FORGOTTEN)
            return
        links = tuple(sorted(wanted))
        scene.count(STARTED, next(f"with {k}" for k, (has, _) in KINDS.items() if has == links))
        if wanted:
            scene.count("claims listed" if round_.listed else "claims not listed")
        if reused:
            scene.count("claims reused")
        time.sleep(round_.hold_s)

        def has_devices() -> None:
            if missing := _missing(wanted, audit.addresses_of(scene.node, pod.uid, wanted)):
                raise LookupError(f"it lacks {missing}")

        scene.await_kubelet(has_devices, f"{pod} to run with its devices")
        for link, held in wanted.items():
            traffic.await_honest_status(scene, pod, held.claim, link)

    def _check_start(self, pod: Pod, round_: Round, wanted: dict[str, Held], start: Start) -> None:
        """The rule is the same whether or not the pod lists its claims."""
        lacking = _missing(wanted, start.addresses)
        missing = [link for link in lacking if not self._just_lost(pod, wanted[link].device, start)]
        if missing:
            how = "lists its claims" if round_.listed else "has the start guard"
            self._scene.fail(f"{pod} {how}, yet started without {missing}: {start}")
        elif lacking:
            self._scene.count(EXCUSED)
            self._scene.say(f"{pod} started just as it lost {lacking}")

    def _just_lost(self, pod: Pod, device: str, start: Start) -> bool:
        """Whether the link went while the runtime was starting a container that had passed.

        Only a pod that had the device gets the Event, so this excuses no sandbox that was bare.
        """
        losses = self._scene.links_lost
        if not any(name == device and abs(start.at - at) <= START_LAG_S for name, at in losses):
            return False
        events = insist(lambda: pod.events("NetworkDeviceUnhealthy"), f"the Events of {pod}")
        texts = [event["message"] for event in events]
        return any(f"device {device} " in text and "has gone" in text for text in texts)

    def _end(self, pod: Pod, round_: Round) -> None:
        insist(lambda: pod.delete(wait=False, force=round_.force), f"{pod} to be deleted")
        self._scene.count("forced deletions" if round_.force else "graceful deletions")
        if round_.hurry:
            return
        try:
            self._scene.await_gone(pod)
            if WHOLE in self._held:
                nic = nic_name(self._number)
                self._scene.await_kubelet(
                    lambda: audit.check_nic(self._scene, nic), f"{nic} to return from {pod}"
                )
                self._scene.count("NICs compared on return")
        except Broken as broken:
            self._scene.fail(str(broken))
