"""A webhook that hands out profiles, and the plugin's `Providers` that asks it."""

import asyncio

from nicbus.bus.claim_messages import Hold
from nicbus.bus.messages import Code, Refused
from nicbus.config.model import Config, Interface


class Webhook:
    def __init__(self, world):
        self.clock, self.failing_until = world.clock, 0.0
        self.taken = {}  # By claim uid and device.


class Providers:
    def __init__(self, webhook, process):
        self._webhook, self._process = webhook, process

    def set_devices(self, devices):
        pass

    def attributes_for(self, device):
        return {}

    async def config_for(self, device):
        return Config()

    def has_cloud_profile(self, device, config):
        return False

    async def _ask(self):
        await asyncio.sleep(0.01)
        self._process.step()
        if self._webhook.clock.now < self._webhook.failing_until:
            raise Refused(Code.UNAVAILABLE, "the webhook answered 503")

    async def allocate_profile(self, claim, device, config, intend):
        await intend(Hold(kind="profile", key=device.name, data={"granted": False}))
        await self._ask()
        self._webhook.taken[claim.uid, device.name] = True
        await intend(Hold(kind="profile", key=device.name, data={"granted": True}))
        return Config(interface=Interface(mtu=1400))

    async def release_profile(self, claim, hold):
        await self._ask()
        self._webhook.taken.pop((claim.uid, hold.key), None)
