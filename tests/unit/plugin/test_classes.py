"""The resolver holds a claim to the cluster's classes and subnets, but never one that runs."""

from types import SimpleNamespace

import pytest

from nicbus.bus.claim_messages import Allocation, ClaimState, Network
from nicbus.bus.messages import Code, Ref, Refused, Sandbox
from nicbus.kube.errors import ApiError
from nicbus_plugin.ipam.allocator import Given
from tests.support.resolver import Lists, allocated, netagent

REF = Ref("a", "b", "c")
ON_DATA0 = 'device.attributes["dra.net"].ifName == "data0"'
DATA0 = {"name": "data0", "attributes": {"dra.net/ifName": {"string": "data0"}}}
POOL_REF = {"name": "n", "generation": 1, "resourceSliceCount": 1}
SLICE = {"metadata": {}, "spec": {"driver": "dra.net", "pool": POOL_REF, "devices": [DATA0]}}
HOST = Network(addresses=("192.0.2.77/24",), gateways=("203.0.113.1",))


def pool(**source):
    return {"ipam": {"ranges": [source]}}


def fixed(cidr):
    return {"interface": {"addresses": [cidr]}}


POOL = pool(subnet="192.0.2.0/24", rangeStart="192.0.2.100", gateway="192.0.2.1")
ROUTED = {"routes": [{"destination": "198.51.100.0/24", "gateway": "192.0.2.1"}]}


def cluster(config, selector=ON_DATA0, **more):
    spec = {
        "selectors": [{"cel": {"expression": selector}}],
        "config": [{"opaque": {"driver": "dra.net", "parameters": config}}],
    }
    classes = [{"metadata": {"name": "dra.net"}}, {"metadata": {"name": "storage"}, "spec": spec}]
    return Lists(**{"deviceclasses": classes, "resourceslices": [SLICE]} | more)


async def prepare(own, api, **more):
    async def holder_of(*_):
        return None

    async def allocate(ask):
        return Given({"192.0.2.100/24": ask.ipam.ranges[0]})

    ipam = SimpleNamespace(holder_of=holder_of, allocate=allocate)
    return await allocated(own, **{"api": api, "ipam": ipam, "bus": netagent(network=HOST)} | more)


@pytest.mark.parametrize(
    ("of_class", "own"),
    [
        (POOL, fixed("192.0.2.5/24")),
        (POOL, fixed("192.0.2.1/32")),
        (POOL, POOL),
        (POOL, pool(subnet="192.0.2.7/32")),
        (POOL, pool(subnet="192.0.0.0/16")),
        (POOL, pool(fromLink=True)),
        (POOL | {"interface": {"mut": 9000}}, fixed("192.0.2.5/24")),
        (pool(subnet="2001:db8::/64"), fixed("2001:db8::5/128")),
        (pool(subnet="192.0.2.0/24", when='node.name == "other"'), POOL),
        (pool(subnet="10.8.0.0/16", perNodePrefix=28, gatewayIndex=1), fixed("10.8.9.1/28")),
        (pool(fromLink=True), fixed("192.0.2.5/24")),
        (pool(fromLink=True), fixed("203.0.113.1/24")),
        (fixed("192.0.2.5/24"), fixed("192.0.2.6/24")),
        (ROUTED, fixed("192.0.2.1/24")),
        (ROUTED, pool(subnet="192.0.2.0/24")),
        ({"defaultRoute": ["fe80::1"]}, fixed("fe80::1/64")),
        ({"profile": "blue"}, {"profile": "blue"}),
    ],
)
async def test_a_classs_subnets_and_gateways_are_its_own_until_it_opens_them(of_class, own):
    with pytest.raises(Refused, match=r"DeviceClass storage.*`reserveSubnets: false`") as refusal:
        await prepare(own, cluster(of_class))
    assert refusal.value.code == Code.INVALID
    assert await prepare(own, cluster(of_class | {"reserveSubnets": False}))
    if not ("ipam" in own and "ipam" in of_class):  # Pools share their locks on every device.
        assert await prepare(own, cluster(of_class, ON_DATA0.replace("data0", "data1")))


async def test_a_profile_that_the_claim_chose_is_no_way_round():
    answer = fixed("192.0.2.5/24") | {"ipam": {"conflictDetection": False}}
    with pytest.raises(Refused, match="only through that class"):
        await prepare({"profile": "red"}, cluster(POOL), profile=answer)
    allocation = await prepare({"profile": "red"}, Lists(), profile=answer)
    assert allocation.config.ipam.conflict_detection is None


async def test_a_second_class_gives_the_same_subnet_but_no_gateway():
    second = fixed("192.0.2.5/24") | {"final": False}
    assert await prepare({}, cluster(POOL), of_class=POOL)
    assert await prepare(fixed("192.0.2.6/24"), cluster(POOL), of_class=second)
    assert await prepare(fixed("192.0.2.6/24"), cluster(ROUTED), of_class=ROUTED)
    with pytest.raises(Refused, match="a gateway of DeviceClass storage"):
        await prepare(fixed("192.0.2.1/24"), cluster(POOL), of_class=second)


async def test_only_a_claim_with_addresses_of_its_own_costs_a_request():
    api = cluster(POOL)
    for own, of_class in (({}, POOL), ({"interface": {"dhcp": True}}, None), (ROUTED, POOL)):
        await prepare(own, api, of_class=of_class)
    assert api.asked == []
    await prepare(fixed("203.0.113.5/24"), api)
    assert api.asked == ["deviceclasses"]


@pytest.mark.parametrize(
    ("api", "cause"),
    [
        (Lists(deviceclasses=ApiError(403, "forbidden")), "let its role list deviceclasses"),
        (cluster(POOL, 'isIP(device.attributes["dra.net"].ifName)'), "can't evaluate its selector"),
        (cluster(POOL, resourceslices=[]), "no ResourceSlice of the node has the device"),
    ],
)
async def test_a_claim_waits_where_nicbus_cannot_know(api, cause):
    with pytest.raises(Refused, match=cause) as refusal:
        await prepare(fixed("192.0.2.5/24"), api)
    assert refusal.value.code == Code.UNAVAILABLE


async def test_a_claim_that_names_a_mac_is_told_the_gateways_of_its_device():
    named = {"interface": {"hardwareAddr": "02:00:5e:00:53:01"}}
    assert (await prepare(named, cluster(POOL))).class_gateways == ("192.0.2.1",)
    assert (await prepare(named, cluster(POOL, "false"))).class_gateways == ()


@pytest.mark.parametrize(
    ("own", "of_class"),
    [
        (fixed("192.0.2.5/24"), None),
        (POOL, None),
        ({"interface": {"mtu": 9000}}, {"interface": {"mtu": 1400}}),
        ({"ipam": {"conflictDetection": False}}, None),
    ],
)
async def test_a_claim_that_was_prepared_or_runs_already_meets_no_new_rule(own, of_class):
    api, earlier = cluster(POOL), Allocation("nic", "n", "data0")
    with pytest.raises(Refused):
        await prepare(own, api, of_class=of_class)
    for phase in ("prepared", "attached"):
        journal = netagent(ClaimState(REF, phase, allocations=(earlier,)))
        assert await prepare(own, api, of_class=of_class, bus=journal) == earlier
    assert await prepare(own, api, of_class=of_class, running_in=Sandbox("s", REF, "/ns"))


async def test_a_claims_own_range_may_not_lock_a_classs_pool_from_any_device():
    own, elsewhere = pool(subnet="192.0.2.107/32"), ON_DATA0.replace("data0", "data1")
    for of_class in (POOL, pool(subnet="192.0.2.0/24", fromLink=True)):
        with pytest.raises(Refused, match=r"DeviceClass storage.*`reserveSubnets: false`"):
            await prepare(own, cluster(of_class, elsewhere))
    assert await prepare(own, cluster(POOL | {"reserveSubnets": False}, elsewhere))
    assert await prepare(own, cluster(fixed("192.0.2.5/24"), elsewhere))
    assert await prepare({}, cluster(POOL, elsewhere), of_class=POOL)


def claim_with_mac(mac, **data):
    device = {"driver": "dra.net", "pool": "far", "device": "data0"}
    allocation = {"devices": {"results": [device | {"request": "nic"}]}}
    entry = device | {"networkData": {"hardwareAddress": mac}, "data": data}
    spec = {"devices": {"requests": [{"name": "nic", "exactly": {"deviceClassName": "storage"}}]}}
    return {"spec": spec, "status": {"allocation": allocation, "devices": [entry]}}


async def test_a_claim_may_not_take_the_mac_of_a_pod_on_another_node():
    mac = "02:00:5e:00:53:01"
    api = Lists(resourceclaims=[claim_with_mac(mac)])
    taking = {"interface": {"hardwareAddr": mac.upper()}}

    with pytest.raises(Refused, match=f"{mac} is in use by a pod on node far"):
        await prepare(taking, api)
    assert await prepare(taking, api, of_class={"ipam": {"conflictDetection": False}})
    assert await prepare({"interface": {"hardwareAddr": "02:00:5e:00:53:02"}}, api)


def nodes(*pod_cidrs):
    listed = [{"spec": {"podCIDRs": [cidr]}} for cidr in pod_cidrs]
    services = [{"spec": {"cidrs": ["10.96.0.0/12"]}}]
    return Lists(n=listed[0] if listed else {}, nodes=listed, servicecidrs=services)


def via(destination, **more):
    return {"routes": [{"destination": destination, "gateway": "192.0.2.1", **more}]}


@pytest.mark.parametrize(
    ("own", "families"),
    [
        ({"defaultRoute": ["192.0.2.1"]}, (4,)),
        ({"interface": {"dhcp": True, "dhcpDefaultRoute": True}}, (4,)),
        (via("0.0.0.0/1"), (4,)),
        (via("0.0.0.0/0", table=7) | {"rules": [{"priority": 9, "table": 7}]}, (4,)),
        (via("::/0", gateway="fe80::1", metric=5), (6,)),
        (via("10.0.0.0/8"), ()),
    ],
)
async def test_every_nodes_pods_stay_on_eth0_with_room_for_more_nodes(own, families):
    allocation = await prepare(own, nodes("10.244.0.0/24", "10.245.3.0/24"))
    assert {"10.244.0.0/16", "10.245.0.0/16", "10.96.0.0/12"} < set(allocation.cluster_subnets)
    assert allocation.guessed_families == families


async def test_the_nodes_are_listed_only_where_nothing_else_will_do():
    api = nodes("10.244.0.0/24")
    by_source = {"rules": [{"source": "192.0.2.5/32", "table": 7}]}
    for own in (via("0.0.0.0/0"), via("172.16.0.0/12"), via("0.0.0.0/0", table=7) | by_source):
        assert (await prepare(own, api)).cluster_subnets == ()
    told = await prepare({"defaultRoute": ["192.0.2.1"]}, api, cluster_subnets=("10.128.0.0/9",))
    assert ("10.128.0.0/9" in told.cluster_subnets, told.guessed_families) == (True, ())
    assert "nodes" not in api.asked
