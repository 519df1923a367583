"""What each cloud contributes."""

import hashlib
import json

import pytest

from nicbus.config.model import Config
from nicbus.config.sections.routes import Route
from nicbus.config.sections.rules import Rule
from tests.support.provider_servers import Alibaba, Aws, Azure, Gce, Oke, Reply
from tests.support.providers import nic, until

ONE, TWO = nic(1), nic(2)
GCE_MACHINE = {
    "gce.dra.net/machineType": "x9-demo-8g",
    "gce.dra.net/block": "blk1",
    "gce.dra.net/subBlock": "sub2",
    "gce.dra.net/host": "host3/slot4",
}
GROUP = "resource.aws.com/devicegroup{}_id".format
# Two Neuron devices to each EFA, in falling order so that the sorting shows.
TABLE = {str(index): f"0000:3b:00.{7 - index // 2}" for index in range(16)}


async def test_gce_gives_the_machine_to_all_and_the_network_by_mac(start, serve):
    gce = serve(Gce())
    gce.add_nic(ONE.mac, ipAliases=["198.51.100.0/28", "198.51.100.16/28"])
    providers = start(ONE, TWO, cloud=gce)

    assert await providers.first_offer(ONE) == GCE_MACHINE | {
        "gce.dra.net/networkName": "fast-a",
        "gce.dra.net/networkProjectNumber": 1234,
        "gce.dra.net/ipAliases": "198.51.100.0/28,198.51.100.16/28",
    }
    assert await providers.first_offer(TWO) == GCE_MACHINE
    assert await providers.config_for(ONE) == Config()
    assert (providers.status().ok, providers.status().message) == (True, "GCE")


@pytest.mark.parametrize("place", [Reply(404), Reply(200, "/blk1/sub2")])
async def test_gce_without_a_whole_physical_host_gives_no_place(start, serve, place):
    gce = serve(Gce())
    gce.faults[Gce.PLACE] = place
    assert list(await start(ONE, cloud=gce).first_offer(ONE)) == ["gce.dra.net/machineType"]


async def test_many_gce_aliases_are_cut_between_addresses(start, serve):
    gce = serve(Gce())
    aliases = [f"198.51.100.{n}/32" for n in range(100, 200)]
    gce.add_nic(ONE.mac, ipAliases=aliases)
    offer = await start(ONE, cloud=gce).first_offer(ONE)
    assert offer["gce.dra.net/ipAliases"] == ",".join(aliases[:3])


@pytest.mark.parametrize(
    ("fault", "field"),
    [
        ({"network": "a/b"}, "network-interfaces[0].network"),
        ({"ipAliases": 7}, "ipAliases"),
        ({"network": "n" * 65}, "gce.dra.net/networkName"),
    ],
)
async def test_one_bad_gce_nic_is_an_event_and_harms_no_other(start, serve, fault, field):
    gce = serve(Gce())
    gce.add_nic(ONE.mac, **fault)
    gce.add_nic(TWO.mac)
    providers = start(ONE, TWO, cloud=gce)

    assert (await providers.first_offer(TWO))["gce.dra.net/networkName"] == "fast-a"
    assert "gce.dra.net/networkName" not in await providers.first_offer(ONE)
    [event] = providers.events
    assert "provider GCE" in event
    assert field in event


def group_id(*functions):
    text = ",".join(f"0000:3b:00.{function}" for function in functions)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@pytest.mark.parametrize("content", [TABLE, {"trn1": {}, "trn9": TABLE}, {"trn9.demo": TABLE}])
async def test_aws_groups_come_from_the_operators_table(start, serve, tmp_path, content):
    (table := tmp_path / "groups.json").write_text(json.dumps(content))
    efa, unlisted = nic(5, driver="efa"), nic(6, driver="efa", pci_address="0000:99:00.0")
    providers = start(efa, unlisted, ONE, cloud=serve(Aws()), aws_device_groups_file=str(table))

    assert await providers.first_offer(efa) == {
        GROUP(1): "0000:3b:00.5",
        GROUP(4): group_id(4, 5),
        GROUP(8): group_id(4, 5, 6, 7),
        GROUP(16): group_id(*range(8)),
    }
    assert await providers.first_offer(unlisted) == await providers.first_offer(ONE) == {}


@pytest.mark.parametrize(
    ("instance_type", "has_group"),
    [("trn9.demo", True), ("INF2.demo", True), ("p5.demo", False), ("infra1.demo", False)],
)
async def test_aws_describes_an_efa_only_beside_neuron(start, serve, instance_type, has_group):
    aws, efa = serve(Aws()), nic(driver="efa")
    aws.documents[Aws.IDENTITY]["instanceType"] = instance_type
    offer = await start(efa, cloud=aws).first_offer(efa)
    assert offer == ({GROUP(1): efa.pci_address} if has_group else {})


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "No such file"), ("{", "truncated"), ('{"0":"eth0"}', "regex"), ('{"a":{}}', "trn9")],
)
async def test_a_bad_aws_table_is_an_event(start, serve, tmp_path, content, cause):
    table, efa = tmp_path / "groups.json", nic(driver="efa")
    if content:
        table.write_text(content)
    providers = start(efa, cloud=serve(Aws()), aws_device_groups_file=str(table))

    assert list(await providers.first_offer(efa)) == [GROUP(1)]
    assert "--aws-device-groups-file" in providers.events[0]
    assert cause in providers.events[0]


async def test_on_aws_only_an_efa_waits_for_the_metadata(start, serve):
    aws, efa = serve(Aws()), nic(2, driver="efa")
    aws.stop()
    providers = start(ONE, efa, cloud=aws, cloud_provider_hint="AWS")
    assert (providers.attributes_for(ONE), providers.attributes_for(efa)) == ({}, None)


async def test_aws_is_read_without_a_token_where_it_gives_none(start, serve):
    aws, efa = serve(Aws()), nic(driver="efa")
    aws.token = None
    assert GROUP(1) in await start(efa, cloud=aws).first_offer(efa)


@pytest.mark.parametrize("kind", [Aws, Alibaba])
async def test_a_token_is_kept_until_it_expires_and_then_renewed(start, serve, kind):
    cloud = serve(kind())
    providers = start(efa := nic(driver="efa"), cloud=cloud)
    await providers.first_offer(efa)
    assert len(cloud.calls_to(cloud.TOKEN)) == 1

    cloud.token = "tok-2"
    providers.see(efa, nic(2, driver="efa"))

    await until(lambda: cloud.calls[-1].headers[cloud.header] == "tok-2")
    assert (len(cloud.calls_to(cloud.TOKEN)), providers.events) == (2, [])


async def test_a_token_that_would_break_the_request_is_refused(start, serve):
    aws = serve(Aws())
    aws.token = "tok\r\nX-Other: 1"
    providers = start(ONE, cloud=aws, cloud_provider_hint="AWS")
    assert "token that does not fit in a header" in await providers.event()
    assert not aws.calls_to(Aws.IDENTITY)


async def test_azure_gives_placement_to_all_and_a_table_to_each_nic(start, serve):
    azure, dual = serve(Azure()), nic(2, ipv6_gateway="fe80::1")
    azure.add_nic(ONE.mac, "192.0.2.0/24", "2001:db8::3")
    azure.add_nic(dual.mac, "198.51.100.64/26", "2001:db8::4")
    providers = start(ONE, dual, cloud=azure)

    assert await providers.first_offer(ONE) == {
        "azure.dra.net/vmSize": "Standard_Demo_v1",
        "azure.dra.net/placementGroupId": "pg-1",
        "azure.dra.net/interconnectGroupId": "ig-1",
        "azure.dra.net/ipv4Subnet": "192.0.2.0/24",
    }
    assert await providers.config_for(ONE) == Config(
        rules=(Rule(source="192.0.2.0/24", table=100),),
        routes=(Route(destination="0.0.0.0/0", gateway="192.0.2.1", table=100),),
    )
    assert await providers.config_for(dual) == Config(
        rules=(
            Rule(source="198.51.100.64/26", table=101),
            Rule(source="2001:db8::4/128", table=101),
        ),
        routes=(
            Route(destination="0.0.0.0/0", gateway="198.51.100.65", table=101),
            Route(destination="::/0", gateway="fe80::1", table=101),
        ),
    )
    assert await providers.config_for(nic(3)) == Config()


@pytest.mark.parametrize("subnet", ["192.0.2.5/24", "192.0.2.0/32", "2001:db8::/64", "x/"])
async def test_a_bad_azure_subnet_is_an_event_and_harms_no_other_nic(start, serve, subnet):
    azure, bad = serve(Azure()), nic(1, ipv6_gateway="fe80::1")
    azure.add_nic(bad.mac, subnet, "fe80::4")
    azure.add_nic(TWO.mac)
    providers = start(bad, TWO, cloud=azure)

    assert await providers.config_for(bad) == Config()
    assert (await providers.config_for(TWO)).rules == (Rule(source="192.0.2.0/24", table=101),)
    assert "provider AZURE" in providers.events[0]
    assert f'interface[0].ipv4.subnet[0] is "{subnet}"' in providers.events[0]


async def test_an_azure_region_without_the_newest_api_version_is_read(start, serve):
    azure = serve(Azure())
    azure.versions = ("2021-02-01",)
    assert "azure.dra.net/vmSize" in await start(ONE, cloud=azure).first_offer(ONE)


async def test_oke_gives_the_ends_of_its_topologys_ids(start, serve):
    assert await start(ONE, cloud=serve(Oke())).first_offer(ONE) == {
        "oke.dra.net/hpcIslandId": "aaa",
        "oke.dra.net/networkBlockId": "bbb",
        "oke.dra.net/localBlockId": "c" * 60,
        "oke.dra.net/gpuMemoryFabricId": "ddd",
        "oke.dra.net/rackId": "rack7",
    }


async def test_oke_without_a_topology_or_a_host_gives_what_it_has(start, serve):
    oke = serve(Oke())
    del oke.documents[Oke.HOST]["rdmaTopologyData"]
    offer = await start(ONE, cloud=oke).first_offer(ONE)
    assert offer == {"oke.dra.net/networkBlockId": "nb1", "oke.dra.net/rackId": "rack7"}

    del oke.documents[Oke.HOST]
    assert await start(ONE, cloud=oke).first_offer(ONE) == {}


async def test_a_bad_ocid_is_an_event_and_the_other_ids_stay(start, serve):
    oke = serve(Oke())
    oke.documents[Oke.HOST]["rdmaTopologyData"]["customerLocalBlock"] = "block-1"
    providers = start(ONE, cloud=oke)

    assert len(await providers.first_offer(ONE)) == 4
    assert 'rdmaTopologyData.customerLocalBlock is "block-1"' in providers.events[0]


async def test_alibaba_gives_the_instance_type_and_marks_erdma(start, serve, sysfs):
    (function := sysfs / "devices/pci0000:3b" / TWO.pci_address).mkdir(parents=True)
    (erdma := sysfs / "class/infiniband/erdma_0").mkdir(parents=True)
    (erdma / "device").symlink_to(function)
    renamed = nic(3, driver="erdma", rdma_device="rocep59s0")
    providers = start(ONE, TWO, renamed, cloud=serve(Alibaba()))

    plain = {"alibaba.dra.net/instanceType": "ecs.demo1.large"}
    assert await providers.first_offer(ONE) == plain
    for device in (TWO, renamed):
        assert await providers.first_offer(device) == plain | {"alibaba.dra.net/erdma": True}
