"""A StatefulSet with parallel pods, its controller, and the user who scales and deletes it."""

import asyncio
import itertools

from msgspec.structs import replace

from tests.sim.cluster.objects import PodObject


class StatefulSetObject:
    def __init__(self, world, spec):
        self._world, self._spec, self.name = world, spec, spec.name
        self._chance = world.clock.random(f"set {spec.name}")
        self.reference = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": spec.name}
        self.reference |= {"uid": f"{spec.name}-uid", "controller": True}
        self._replicas, self._serials = 0, itertools.count()
        self._pods, self._keepers = {}, {}  # By ordinal.

    async def live(self):
        world, store = self._world, self._world.api.stores["statefulsets"]
        metadata = {"name": self.name, "namespace": self._spec.pod.namespace}
        metadata["uid"] = self.reference["uid"]
        await asyncio.sleep(world.when(self._spec.pod.at) - world.clock.now)
        for replicas, lasts_s in self._spec.sizes:
            await world.api.available()
            world.note("user", "scales", self.name, "to", str(replicas))
            store.put({"metadata": metadata, "spec": {"replicas": replicas}})
            self._scale(replicas)
            await asyncio.sleep(lasts_s)
        while any(pod.debts and not pod.is_leaving for pod in self._pods.values()):
            await asyncio.sleep(1)
        await world.api.available()
        world.note("user", "deletes", self.name)
        store.remove(self.name, metadata["namespace"])
        self._scale(0)
        for keeper in list(self._keepers.values()):
            await keeper

    def _scale(self, replicas):
        world, self._replicas = self._world, replicas
        for ordinal, pod in self._pods.items():
            if ordinal >= replicas:
                world.pools.replica_left(pod.name)
                world.control_plane.delete(pod, force=False)
        for ordinal in range(replicas):
            if ordinal not in self._keepers:
                self._keepers[ordinal] = world.process.start(self._keep(ordinal))

    async def _keep(self, ordinal):
        """A pod is made once the last of its name has gone from the API server."""
        world = self._world
        while True:
            await asyncio.sleep(0.01 + self._chance.random() ** 4)
            await world.api.available()
            if ordinal >= self._replicas:
                del self._keepers[ordinal]
                return
            spec, name = replace(self._spec.pod, at=world.elapsed_s), f"{self.name}-{ordinal}"
            pod = PodObject(spec, name, owner=self, serial=f".{next(self._serials)}")
            self._pods[ordinal] = pod
            world.control_plane.create(pod)
            await world.control_plane.see_out(pod)
