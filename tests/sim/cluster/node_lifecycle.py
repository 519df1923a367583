"""The Node objects, and the controllers that judge silent nodes and collect what they leave."""

import asyncio
import time

from nicbus.kube.errors import REQUEST_LIFE_S
from nicbus.kube.objects import timestamp

LOOK_S = 5
GRACE_S = 50  # --node-monitor-grace-period
EVICTION_S = 300  # A pod's default toleration of a node that is not ready.
QUARANTINE_S = 40  # Until the pods of a deleted Node are deleted by force.


class NodeLifecycle:
    def __init__(self, world):
        self._world, self._clock, self._store = world, world.clock, world.api.stores["nodes"]
        self._heard_at, self._unready_since, self._deleted_at = {}, {}, {}  # By node.
        self._ready_at = {}

    def is_ready(self, node):
        return bool(self._store.get(node.name)) and node not in self._unready_since

    def was_lately_unready(self, node):
        """Whoever has read that may act on it for as long as a request can take."""
        since = self._clock.now - REQUEST_LIFE_S
        return not self.is_ready(node) or self._ready_at[node] > max(since, self._world.started_at)

    def register(self, node):
        """A kubelet makes its Node only as it starts."""
        if not self.is_ready(node):
            self._ready_at[node] = self._clock.now
        self._deleted_at.pop(node, None)
        self._unready_since.pop(node, None)
        self._heard_at[node] = self._clock.now
        self._write(node, "True")

    def delete(self, node):
        if self._store.get(node.name):
            self._world.note("operator", "deletes the Node", node.name)
            self._store.remove(node.name)
            self._deleted_at[node] = self._clock.now
            node.publisher.wipe()

    def _write(self, node, status):
        ready = {"type": "Ready", "status": status, "lastTransitionTime": timestamp(time.time())}
        self._store.put({"metadata": {"name": node.name}, "status": {"conditions": [ready]}})
        self._world.control_plane.schedule_soon()

    async def run(self):
        world = self._world
        while True:
            await asyncio.sleep(LOOK_S)
            if world.api.away_s > 0:  # It starts to count anew when it is back.
                self._heard_at = dict.fromkeys(self._heard_at, self._clock.now)
                continue
            for node in self._heard_at:
                if node in self._deleted_at:
                    self._collect(node)
                else:
                    self._judge(node)

    def _judge(self, node):
        now, kubelet = self._clock.now, node.process_of("kubelet")
        if kubelet and not kubelet.is_frozen and node.api_away_s <= 0:
            self._heard_at[node] = now
            if self._unready_since.pop(node, None):
                self._ready_at[node] = now
                self._write(node, "True")
        elif now > self._heard_at[node] + GRACE_S and node not in self._unready_since:
            self._world.note("cluster", "finds", node.name, "not ready")
            self._unready_since[node] = now
            self._write(node, "Unknown")
        elif now > self._unready_since.get(node, now) + EVICTION_S:
            for pod in node.pods:
                if not pod.is_leaving:
                    self._world.control_plane.delete(pod, force=False)

    def _collect(self, node):
        if self._clock.now > self._deleted_at[node] + QUARANTINE_S:
            for pod in node.pods:
                self._world.control_plane.delete(pod, force=True)
