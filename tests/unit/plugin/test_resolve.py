import pytest

from nicbus.bus.messages import Refused
from tests.support.resolver import resolved

VRF = {"interface": {"vrf": {"name": "blue"}}}
RULES = {"rules": [{"source": "192.0.2.0/24", "table": 100}]}


async def test_a_vrf_leaves_rules_out_unless_the_user_asked_for_both():
    assert len((await resolved({}, provided=RULES)).rules) == 1
    for provided, own in ((RULES, VRF), (VRF, RULES), (VRF | RULES, {})):
        config = await resolved(own, provided)
        assert (config.interface.vrf.table, config.rules) == (1541, ())
    with pytest.raises(Refused, match=r"leave out interface\.vrf"):
        await resolved(VRF | RULES)
