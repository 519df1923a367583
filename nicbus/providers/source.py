"""What `Providers` asks of whoever describes this node's devices: a cloud, a webhook or nobody."""

import asyncio
from collections.abc import Set
from typing import NoReturn

from nicbus.base.attributes import Attribute
from nicbus.config.model import Config
from nicbus.providers.answers import Identity


class Source:
    """The base class. By itself it serves a node that has no provider."""

    name = "none"

    async def run(self) -> NoReturn:
        while True:
            await asyncio.Event().wait()

    def set_devices(self, devices: Set[Identity]) -> None:
        pass

    def attributes_for(self, device: Identity) -> dict[str, Attribute] | None:
        """None until both the attributes and the config are known."""
        return {}

    async def config_for(self, device: Identity) -> Config:
        """May wait without end. Raises ProviderError if waiting would not help."""
        return Config()
