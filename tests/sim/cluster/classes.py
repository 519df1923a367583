"""The DeviceClasses, which the operator edits and deletes."""

from msgspec.structs import replace

from nicbus import DRIVER
from tests.sim.scenario import CLASS_PREFIX, GATEWAY, MISTYPED_GATEWAY, SEPARATE_VLAN, pool_range

DELETED_S = 80  # Until the operator makes a class again.
BLOCK_PREFIX = 29


class DeviceClass:
    def __init__(self, world, name):
        self._world, self._store, self.name = world, world.api.stores["deviceclasses"], name
        self._write()

    def _write(self):
        config = [{"opaque": {"driver": DRIVER, "parameters": self.parameters()}}]
        self._store.put({"metadata": {"name": self.name}, "spec": {"config": config}})

    def copy_into(self, claim):
        """As the scheduler does when it allocates the claim. No later edit reaches the copy."""
        claim.parameters = self.parameters()


class VerifiedClass(DeviceClass):
    """The one that has `verify`."""

    def __init__(self, world):
        self.gateway = GATEWAY  # None while the class is deleted.
        self.mistyped_until = 0.0
        super().__init__(world, "verified")

    def parameters(self):
        source = pool_range(self._world.scenario.pool) | {"gateway": self.gateway}
        # Other claims bring addresses of their own from the same subnet.
        return {"ipam": {"ranges": [source]}, "verify": {"gateway": True}, "reserveSubnets": False}

    def copy_into(self, claim):
        super().copy_into(claim)
        claim.gateway = self.gateway

    def mistype(self, seconds, *, then_delete):
        """After so long the operator sees the mistake, and mends the class or deletes it."""
        if self.gateway != GATEWAY:
            return
        process, self.mistyped_until = self._world.process, self._world.clock.now + seconds
        self._set_gateway(MISTYPED_GATEWAY)
        if then_delete:
            process.call_later(seconds, self._set_gateway, None)
        process.call_later(seconds + DELETED_S * then_delete, self._set_gateway, GATEWAY)

    def _set_gateway(self, gateway):
        self.gateway = gateway
        if gateway:
            self._world.note("operator", f"sets the gateway {gateway}")
            self._write()
        else:
            self._world.note("operator", "deletes the class")
            self._store.remove(self.name)
        self._world.control_plane.schedule_soon()


class PoolClassObject(DeviceClass):
    def __init__(self, world, spec):
        self.spec, self._prefix = spec, 25
        self._numbering = 0  # How often it has been moved to other subnets.
        super().__init__(world, spec.name)

    def _range(self, position):
        start = f"{CLASS_PREFIX}{self._numbering * 10 + position}"
        if blocks := self.spec.blocks:
            prefix = BLOCK_PREFIX - (blocks - 1).bit_length()
            return {"subnet": f"{start}.0/{prefix}", "perNodePrefix": BLOCK_PREFIX}
        source = {"subnet": f"{start}.0/{self._prefix}", "rangeEnd": f"{start}.{self.spec.size}"}
        return source | {"pool": "all"} if self.spec.subnets > 1 else source

    def parameters(self):
        spec = self.spec
        ipam = {"ranges": list(map(self._range, range(spec.subnets)))}
        if spec.sticky:
            ipam["sticky"] = True
        if not spec.probes:
            ipam["conflictDetection"] = False
        if spec.per_namespace:
            ipam["perNamespace"] = spec.per_namespace
        parameters = {"ipam": ipam}
        if spec.network:
            parameters["network"] = spec.network
        if spec.is_separate:
            parameters["interface"] = {"type": "Macvlan", "vlan": {"id": SEPARATE_VLAN}}
        return parameters

    def copy_into(self, claim):
        super().copy_into(claim)
        claim.class_spec = self.spec

    # The operator's edits

    def widen(self):
        """Both its subnet and its range."""
        spec, self._prefix = self.spec, 24
        self._edited("widens", size=spec.size + 2, blocks=min(spec.blocks * 2, 16))

    def renumber(self):
        self._numbering += 1
        self._edited("renumbers")

    def name_network(self, network):
        self._edited(f"names the network {network} in", network=network)

    def _edited(self, verb, **fields):
        self.spec = replace(self.spec, **fields)
        self._world.note("operator", verb, "the class", self.name)
        self._write()
