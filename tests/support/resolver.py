"""The plugin's resolver, for a claim that was allocated one NIC."""

from types import SimpleNamespace

import msgspec

from nicbus.config.parse import parse
from nicbus.messages import Device
from nicbus.settings import Settings
from nicbus_plugin.ipam.local_ranges import LocalRanges
from nicbus_plugin.objects import Claim
from nicbus_plugin.resolve import Resolver


async def resolved(own, provided=None, *, claim=None, bus=None, ipam=None):
    """The config that netagent would get, from the claim's own and a provider's."""

    async def get(name):
        return Device(name=name, if_name=name)

    async def config_for(_device):
        return parse(provided or {}, ignore_unknown=True)

    allocated = {
        "results": [{"request": "nic", "driver": "dra.net", "pool": "n", "device": "data0"}],
        "config": [{"source": "FromClaim", "opaque": {"driver": "dra.net", "parameters": own}}],
    }
    manifest = {"metadata": claim or {}, "status": {"allocation": {"devices": allocated}}}
    service = SimpleNamespace(bus=bus, settings=Settings())
    providers = SimpleNamespace(config_for=config_for, attributes_for=lambda _: {})
    resolver = Resolver(
        service, SimpleNamespace(get=get), providers, ipam, LocalRanges(None, None), None
    )
    [allocation] = await resolver.allocations(
        msgspec.json.decode(msgspec.json.encode(manifest), type=Claim), avoid=(), running_in=None
    )
    return allocation.config
