import json
from types import SimpleNamespace

import msgspec
import pytest

from nicbus.config.parse import parse
from nicbus.messages import Device, Refused
from nicbus.settings import Settings
from nicbus_plugin.ipam.local_ranges import LocalRanges
from nicbus_plugin.objects import Claim
from nicbus_plugin.resolve import Resolver

VRF = {"interface": {"vrf": {"name": "blue"}}}
RULES = {"rules": [{"source": "192.0.2.0/24", "table": 100}]}


async def resolved(provided, own):
    async def get(name):
        return Device(name=name, if_name=name)

    async def config_for(_device):
        return parse(provided, ignore_unknown=True)

    allocated = {
        "results": [{"request": "nic", "driver": "dra.net", "pool": "n", "device": "data0"}],
        "config": [{"source": "FromClaim", "opaque": {"driver": "dra.net", "parameters": own}}],
    }
    claim = {"metadata": {}, "status": {"allocation": {"devices": allocated}}}
    service = SimpleNamespace(bus=None, settings=Settings())
    providers = SimpleNamespace(config_for=config_for, attributes_for=lambda _: {})
    resolver = Resolver(
        service, SimpleNamespace(get=get), providers, None, LocalRanges(None, None), None
    )
    [allocation] = await resolver.allocations(
        msgspec.json.decode(json.dumps(claim), type=Claim), avoid=(), running_in=None
    )
    return allocation.config


async def test_a_vrf_leaves_rules_out_unless_the_user_asked_for_both():
    assert len((await resolved(RULES, {})).rules) == 1
    for provided, own in ((RULES, VRF), (VRF, RULES), (VRF | RULES, {})):
        config = await resolved(provided, own)
        assert (config.interface.vrf.table, config.rules) == (1541, ())
    with pytest.raises(Refused, match=r"leave out interface\.vrf"):
        await resolved({}, VRF | RULES)
