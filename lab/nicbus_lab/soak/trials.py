"""The faults that run alone, as what they check would be blurred by another."""

import contextlib
import itertools
import time
from collections.abc import Iterator

from nicbus_lab import witness
from nicbus_lab.soak.churn import create
from nicbus_lab.soak.delays import Sample, nri_calls
from nicbus_lab.soak.scene import PATIENCE_S, SHARED, Scene, insist
from nicbus_lab.workloads import Pod

# Well under the minute that a kubelet lets pass before it retries by itself.
PROMPT_S = 30.0
PODS_ON_A_SLOW_LINK = 4


class Trials:
    def __init__(self, scene: Scene) -> None:
        self._scene, self._node, self._driver = scene, scene.node, scene.driver
        self._serials = itertools.count(1)

    def wait_for_calm(self) -> None:
        """Wait until the node has got over the last fault."""
        self._driver.wait_ready(PATIENCE_S)
        self._time_a_plain_pod()

    def lose_link(self, name: str, lasts_s: float) -> None:
        """The slots check that their pods have the link again."""
        scene, mac = self._scene, self._node.nics[name].mac
        scene.note_loss(name)
        self._node.remove_nic(name)
        time.sleep(lasts_s)
        # Or netagent could take the link before it has the settings that it is compared with.
        self._driver.freeze("netagent")
        try:
            scene.add_nic(name, mac)
        finally:
            self._driver.thaw("netagent")

    def slow_parent(self, how: str, lasts_s: float) -> None:
        delays = self._scene.delays
        with contextlib.ExitStack() as pods:
            delays.calm.append(self._sample(pods, 0))
            with self._parent_is_slow(how):
                delays.slow.append(self._sample(pods, lasts_s))

    def restart_driver(self, lasts_s: float) -> None:
        scene = self._scene
        scene.stopped.update(self._driver.processes.values())
        self._driver.stop()
        with self._pod(claims=True) as waiting:
            time.sleep(lasts_s)
            self._driver.start()
            self._time_a_plain_pod()  # It queues behind every pod that has waited.
            what = f"{waiting}, which had waited for the driver, to start"
            insist(lambda: scene.witness.starts(waiting.name)[0], what, PROMPT_S)
        scene.count("pods that waited for the driver and started promptly")

    def _sample(self, pods: contextlib.ExitStack, lasts_s: float) -> Sample:
        """Start pods on the shared parent, and time a pod with no claim that comes after them."""
        before = insist(lambda: nri_calls(self._driver), "the plugin's metrics")
        for _ in range(PODS_ON_A_SLOW_LINK):
            pods.enter_context(self._pod(claims=True))
        time.sleep(1)  # For them to reach the runtime first.
        start_s = self._time_a_plain_pod()
        time.sleep(max(lasts_s - start_s, 0))
        after = insist(lambda: nri_calls(self._driver), "the plugin's metrics")
        return Sample(start_s, after.since(before))

    @contextlib.contextmanager
    def _parent_is_slow(self, how: str) -> Iterator[None]:
        if how == "dormant":
            self._node.ip(f"link set {SHARED} mode dormant state dormant")
        else:
            self._node.nics[SHARED].set_carrier(False)
        try:
            yield
        finally:
            self._node.nics[SHARED].set_carrier(True)
            self._node.ip(f"link set {SHARED} mode default state up")

    def _time_a_plain_pod(self) -> float:
        began = witness.now()
        with self._pod(claims=False) as pod:
            start = insist(lambda: self._scene.witness.starts(pod.name)[0], f"{pod} to start")
        return start.at - began

    @contextlib.contextmanager
    def _pod(self, *, claims: bool) -> Iterator[Pod]:
        """A pod with a child of the shared parent, or with no claim."""
        cluster, name = self._scene.cluster, f"trial{next(self._serials)}"
        made = []
        if claims:
            made.append(
                create(lambda: cluster.claim(SHARED, name=name), lambda: cluster.find_claim(name))
            )
        pod = create(
            lambda: self._scene.witness.pod(*made, name=name), lambda: cluster.find_pod(name)
        )
        try:
            yield pod
        finally:
            for handle in (pod, *made):
                insist(lambda: handle.delete(wait=False), f"{handle} to be deleted")  # noqa: B023
