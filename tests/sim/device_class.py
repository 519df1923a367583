"""The DeviceClass that has `verify`, which the operator edits and deletes."""

from nicbus import DRIVER
from tests.sim.scenario import GATEWAY, MISTYPED_GATEWAY, pool_range

NAME = "verified"
DELETED_S = 80  # Until the operator makes it again.


class DeviceClass:
    def __init__(self, world):
        self._world = world
        self.gateway = GATEWAY  # None while the class is deleted.
        self.mistyped_until = 0.0

    def parameters(self):
        source = pool_range(self._world.scenario.pool) | {"gateway": self.gateway}
        # Other claims bring addresses of their own from the same subnet.
        return {"ipam": {"ranges": [source]}, "verify": {"gateway": True}, "reserveSubnets": False}

    def json(self):
        config = [{"opaque": {"driver": DRIVER, "parameters": self.parameters()}}]
        return {"metadata": {"name": NAME, "uid": f"{NAME}-uid"}, "spec": {"config": config}}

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
        self._world.note(
            "operator", f"sets the gateway {gateway}" if gateway else "deletes the class"
        )
        self._world.control_plane.schedule_soon()
