"""What `Providers` asks of whoever describes this node's devices: a cloud, a webhook or nobody."""

import asyncio
from collections.abc import Set
from typing import TYPE_CHECKING, NoReturn

from nicbus.base.attributes import Attribute
from nicbus.providers.answers import Identity

if TYPE_CHECKING:
    from nicbus.config.model import Config
    from nicbus.providers.child_profiles import Child
    from nicbus.providers.cloud import Cloud

CKS_LABEL = "cks.coreweave.com/cluster"  # Each of CoreWeave's Nodes has it.


class Source:
    """The base class. By itself it serves a node that has no provider."""

    name = "none"
    cloud: "Cloud | None" = None

    async def run(self) -> NoReturn:
        while True:
            await asyncio.Event().wait()

    def set_devices(self, devices: Set[Identity]) -> None:
        pass

    def attributes_for(self, device: Identity) -> dict[str, Attribute] | None:
        """None until both the attributes and the config are known."""
        return {}

    async def config_for(self, device: Identity) -> "Config":
        """May wait without end. Raises ProviderError if waiting would not help."""
        from nicbus.config.model import Config  # 0.9 MiB, and the publisher never asks.

        return Config()

    async def child_config(self, child: "Child") -> "Config":
        """The layer of the cloud's profile. May wait without end. Raises ValueError for a wait."""
        raise NotImplementedError
