"""The MultiNetworkPolicy CRD, and the users who make and delete policies."""

import asyncio

from tests.sim.cluster.store import Store

RESOURCE = "multi-networkpolicies"
CRD = f"{RESOURCE}.k8s.cni.cncf.io"
NETWORKS = ("dra.net", "a", "b", "near", "far")  # All but that of the class with `verify`.


class Policies:
    def __init__(self, world):
        self._world, self._api = world, world.api
        self.made_at, self.deleted_at = {}, {}  # By policy.

    async def _until(self, at):
        await asyncio.sleep(self._world.when(at) - self._world.clock.now)
        await self._api.available()

    async def install_crd(self):
        """The resource is served from the moment that the CRD is established."""
        definitions = self._api.stores["customresourcedefinitions"]
        await self._until(self._world.scenario.crd_at)
        self._world.note("operator", "installs the CRD")
        definitions.put({"metadata": {"name": CRD}, "status": {"conditions": None}})
        await asyncio.sleep(0.005)
        established = {"conditions": [{"type": "Established", "status": "True"}]}
        definitions.put({"metadata": {"name": CRD}, "status": established})
        self._api.stores[RESOURCE] = Store(self._api)

    async def live(self, policy):
        world = self._world
        await self._until(policy.at)
        while RESOURCE not in self._api.stores:
            await asyncio.sleep(0.05)
        world.note("user", "makes", repr(policy))
        self.made_at[policy] = world.clock.now
        stored = self._api.stores[RESOURCE].put(_json(policy))
        await self._until(world.elapsed_s + policy.lasts_s)
        world.note("user", "deletes the policy for port", str(policy.port))
        self.deleted_at[policy] = world.clock.now
        self._api.stores[RESOURCE].remove(stored["metadata"]["name"], policy.namespace)


def _json(policy):
    peer = {"podSelector": {"matchLabels": {"app": policy.admits}}}
    if policy.from_anywhere:
        peer["namespaceSelector"] = {}
    return {
        "metadata": {
            "name": f"port-{policy.port}",
            "namespace": policy.namespace,
            "annotations": {"k8s.v1.cni.cncf.io/policy-for": ",".join(NETWORKS)},
        },
        "spec": {
            "podSelector": {"matchLabels": {"app": policy.selects}},
            "ingress": [{"from": [peer], "ports": [{"port": policy.port}]}],
        },
    }
