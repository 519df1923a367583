"""`Providers` as a service runs it. Its fixtures are in tests/unit/providers/conftest.py."""

import asyncio

from nicbus.bus.messages import Device
from nicbus.providers.facade import Providers


def nic(number=1, **fields):
    given = {
        "name": f"pci-0000-3b-00-{number}",
        "if_name": f"eth{number}",
        "mac": f"02:00:00:aa:00:{number:02x}",
        "pci_address": f"0000:3b:00.{number}",
    }
    return Device(**given | fields)


async def until(condition):
    async with asyncio.timeout(20):
        while not (result := condition()):
            await asyncio.sleep(0.005)
    return result


class Running(Providers):
    """Like the publisher, it looks at the devices only when it is told of a change."""

    def __init__(self, settings):
        self.events, self.devices, self.offers = [], (), {}
        super().__init__(settings, self._changed, self.events.append)

    def _changed(self):
        asyncio.get_running_loop().call_soon(self._look)

    def _look(self):
        for device in self.devices:
            if (attributes := self.attributes_for(device)) is not None:
                self.offers.setdefault(device.name, []).append(attributes)

    def see(self, *devices):
        self.devices = devices
        self.set_devices(devices)
        self._look()

    async def first_offer(self, device):
        return (await until(lambda: self.offers.get(device.name)))[0]

    async def offer_with(self, device, name, value):
        await until(lambda: self.offers.get(device.name, [{}])[-1].get(name) == value)

    async def event(self):
        return (await until(lambda: self.events))[-1]
