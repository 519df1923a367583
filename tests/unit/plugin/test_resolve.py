from types import SimpleNamespace

import pytest

from nicbus.bus.messages import Ref, Refused, Sandbox
from tests.support.dranet import record, state_file
from tests.support.resolver import netagent, resolved

VRF = {"interface": {"vrf": {"name": "blue"}}}
RULES = {"rules": [{"source": "192.0.2.0/24", "table": 100}]}


async def test_a_vrf_leaves_rules_out_unless_the_user_asked_for_both():
    assert len((await resolved({}, provided=RULES)).rules) == 1
    for provided, own in ((RULES, VRF), (VRF, RULES), (VRF | RULES, {})):
        config = await resolved(own, provided)
        assert (config.interface.vrf.table, config.rules) == (1541, ())
    with pytest.raises(Refused, match=r"leave out interface\.vrf"):
        await resolved(VRF | RULES)


FIXED = {"interface": {"addresses": ["192.0.2.5/24"]}}


@pytest.mark.parametrize(
    ("of_class", "more", "hinted"),
    [
        ({}, {}, [("192.0.2.5",)]),
        ({}, {"has_failed": True}, []),
        ({}, {"was_prepared": True}, []),
        ({"ipam": {"conflictDetection": False}}, {}, []),
        ({"interface": {"hardwareAddr": "02:00:5e:00:53:01"}}, {}, []),
        ({"vf": {"vlan": 310}}, {}, []),
    ],
)
async def test_only_a_first_attempt_on_the_links_own_network_is_probed_early(
    of_class, more, hinted
):
    async def nobody(*_):
        return None

    bus = netagent()
    await resolved(
        FIXED, of_class=of_class, bus=bus, ipam=SimpleNamespace(holder_of=nobody), **more
    )
    assert [hint.ips for hint in bus.published] == hinted


CLOUD = {"interface": {"type": "IPVLAN"}, "ipam": {"ranges": [{"subnet": "198.51.100.0/28"}]}}


@pytest.fixture
def take_over(tmp_path):
    """Resolve the claim of a running pod, to which DraNet gave this interface."""

    async def take_over(interface, own, **more):
        stored = record("claim", "data0", {"interface": interface})
        (db := tmp_path / "dranet.db").write_bytes(state_file({"1f": {"data0": stored}}))
        sandbox = Sandbox(id="s", pod=Ref(namespace="default", name="a", uid="1f"), netns="/x")
        return await resolved(own, running_in=sandbox, db_path=str(db), **more)

    return take_over


async def test_a_running_pods_vrf_keeps_the_table_that_dranet_gave_it(take_over):
    config = await take_over({"vrf": {"name": "blue", "table": 50_000_000}}, VRF)
    assert config.interface.vrf.table == 50_000_000


async def test_a_nic_that_dranet_moved_is_not_taken_for_a_clouds_child(take_over):
    config = await take_over({}, {}, cloud_profile=CLOUD)
    assert (config.interface.type, config.ipam) == (None, None)


async def test_a_running_childs_address_is_the_one_that_gets_the_lock(take_over):
    async def allocate(ask):
        return SimpleNamespace(addresses=dict.fromkeys(ask.requested, ask.ipam.ranges[0]), mac="")

    async def addresses_for(cidr):
        made, ipam = {"type": "IPVLAN", "addresses": [cidr]}, SimpleNamespace(allocate=allocate)
        config = await take_over(made, {}, cloud_profile=CLOUD, ipam=ipam)
        return config.interface.type, config.interface.addresses

    assert await addresses_for("198.51.100.9/32") == ("IPVLAN", ("198.51.100.9/28",))
    assert await addresses_for("203.0.113.9/32") == ("IPVLAN", ("203.0.113.9/32",))
