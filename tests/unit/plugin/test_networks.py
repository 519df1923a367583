"""What the resolver makes of a class's network, its namespaces and its edits."""

from types import SimpleNamespace

import msgspec
import pytest

from nicbus.bus.claim_messages import ClaimState
from nicbus.bus.messages import Device, Ref, Refused, Sandbox
from nicbus.config.parse import parse
from nicbus.kube.claims import Claim
from nicbus.networks.interfaces import interfaces_of
from nicbus_plugin.ipam.allocator import Given
from nicbus_plugin.resolve.macs import can_keep_one
from tests.support.invented import claim_status
from tests.support.resolver import allocated, netagent
from tests.unit.plugin.test_classes import (
    POOL,
    POOL_REF,
    REF,
    SLICE,
    claim_with_mac,
    cluster,
    fixed,
    pool,
    prepare,
)

MAC = "02:00:5e:00:53:01"
RED, BLUE = {"network": "red"}, {"network": "blue"}
ELSEWHERE = 'device.attributes["dra.net"].ifName == "other"'


async def test_an_interface_is_on_the_named_network_or_else_on_its_classs():
    assert (await allocated(None, of_class=RED)).network == "red"
    assert (await allocated(None, RED, device_class="storage")).network == "storage"


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ({}, ("storage", "")),
        ({"network": "storage"}, ("storage", "")),
        ({"network": "red", "ownAddressSpace": True}, ("red", "red")),
        ({"network": {"of": "another driver"}}, ("storage", "")),
    ],
)
def test_a_claims_status_says_which_network(data, expected):
    claim = msgspec.convert(claim_with_mac(MAC, **data) | {"metadata": {}}, Claim)
    (interface,) = interfaces_of(claim)
    assert (interface.network, interface.space, interface.mac) == (*expected, MAC)


async def test_a_class_refuses_other_namespaces_but_not_a_pod_that_runs():
    of_class = {"namespaces": ["team-a", "secret"]}
    assert await allocated(None, of_class=of_class, claim=Ref("team-a", "b", "c"))
    with pytest.raises(Refused, match='is "a": DeviceClass own is not for that') as refusal:
        await allocated(None, of_class=of_class, claim=REF)
    assert "secret" not in str(refusal.value)
    assert await allocated(None, of_class=of_class, claim=REF, running_in=Sandbox("s", REF, "/n"))


async def test_a_claim_that_failed_gets_its_classs_present_config():
    async def mtu(api, **more):
        old = {"interface": {"mtu": 1400}}
        given = await allocated(None, of_class=old, device_class="storage", api=api, **more)
        return given.config.interface.mtu, bool(given.newer_class_digest)

    edited = {"interface": {"mtu": 9000}}
    assert await mtu(cluster(edited), has_failed=True) == (9000, True)
    assert (await mtu(untouched := cluster(edited)), untouched.asked) == ((1400, False), [])
    for api in (cluster(edited, ELSEWHERE), cluster(edited, deviceclasses=[])):
        assert await mtu(api, has_failed=True) == (1400, False)
    before_a_restart = claim_status("n", "pod", fault="refused")["devices"]
    assert await mtu(cluster(edited), reported=before_a_restart) == (9000, True)
    running = Sandbox("s", REF, "/n")
    assert await mtu(cluster(edited), has_failed=True, running_in=running) == (1400, False)


async def test_a_claim_that_was_prepared_with_a_mended_class_keeps_that_config():
    stale = {"of_class": {"interface": {"mut": 1}}, "device_class": "storage", "claim": REF}
    first = await allocated(None, api=cluster(RED), has_failed=True, **stale)
    bus = netagent(ClaimState(REF, "attached", (first,)))
    assert await allocated(None, api=cluster(BLUE), bus=bus, was_prepared=True, **stale) == first


async def test_a_pools_routes_go_by_the_gateway_of_the_subnet_that_had_room():
    async def allocate(ask):
        return Given({"198.51.100.9/24": ask.ipam.ranges[1]})

    sources = [
        {"subnet": f"{prefix}.0/24", "gateway": f"{prefix}.1", "pool": "v4"}
        for prefix in ("192.0.2", "198.51.100")
    ]
    of_class = {"ipam": {"ranges": sources}, "defaultRoute": ["192.0.2.1"]}
    of_class["routes"] = [{"destination": "203.0.113.0/24", "gateway": "192.0.2.1"}]
    ipam, subnets = SimpleNamespace(allocate=allocate), ("10.244.0.0/16", "10.96.0.0/12")
    config = (await allocated(None, of_class=of_class, ipam=ipam, cluster_subnets=subnets)).config

    gateways = config.routes[0].gateway, *config.default_route, config.ipam.ranges[0].gateway
    assert gateways == ("198.51.100.1",) * 3


async def test_a_named_class_keeps_its_subnet_on_its_devices_and_in_its_network():
    assert await prepare(POOL, cluster(POOL | RED, ELSEWHERE))
    assert await prepare(fixed("192.0.2.5/24"), cluster(POOL | RED), of_class=BLUE)
    with pytest.raises(Refused, match="on this device is given only through"):
        await prepare(POOL, cluster(POOL | RED))
    with pytest.raises(Refused, match="overlaps the pool"):
        await prepare(POOL, cluster(POOL | RED, ELSEWHERE), of_class=RED)


async def test_a_pool_that_a_link_gives_is_its_classs_on_every_device():
    def cluster_with(link):
        attributes = {"dra.net/ifName": {"string": link}, "dra.net/ipv4": {"string": "10.9.0.2/24"}}
        spec = {"driver": "dra.net", "pool": POOL_REF | {"name": "far"}}
        far = {"spec": spec | {"devices": [{"name": "far0", "attributes": attributes}]}}
        return cluster(pool(fromLink=True), ELSEWHERE, resourceslices=[SLICE, far])

    with pytest.raises(Refused, match=r"the pool 10\.9\.0\.0/24 of DeviceClass storage"):
        await prepare(pool(subnet="10.9.0.0/16"), cluster_with("other"))
    assert await prepare(pool(subnet="10.9.1.0/24"), cluster_with("other"))
    assert await prepare(pool(subnet="10.9.0.0/16"), cluster_with("unselected"))


async def test_a_mac_is_taken_only_in_its_network_whatever_that_is_called_now():
    taking, others = {"interface": {"hardwareAddr": MAC}}, [claim_with_mac(MAC)]
    assert await prepare(taking, cluster({}, resourceclaims=others), of_class=RED)
    with pytest.raises(Refused, match="in use by a pod on node far"):
        await prepare(taking, cluster(RED, resourceclaims=others), of_class=RED)


@pytest.mark.parametrize(
    ("interface", "device", "keeps"),
    [
        ({}, {}, True),
        ({}, {"use": "share", "driver": "virtio_net"}, True),
        ({}, {"driver": "vmxnet3"}, False),
        ({"type": "IPVLAN"}, {"use": "share"}, False),
        ({"hardwareAddr": MAC}, {}, False),
        ({}, {"attributes": {"dra.net/encapsulation": "infiniband"}}, False),
    ],
)
def test_a_replica_is_given_a_mac_only_where_that_works(interface, device, keeps):
    device = Device("data0", **{"attributes": {"dra.net/encapsulation": "ether"}} | device)
    assert can_keep_one(parse({"interface": interface}), device, is_a_providers=False) == keeps
