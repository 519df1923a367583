"""What DraNet 1.6.0 added: CKS, the clouds' profiles for ipvlan children, and its fields."""

import asyncio
import contextlib

import msgspec
import pytest

from nicbus.bus.claim_messages import Network
from nicbus.bus.messages import Ref, Refused
from nicbus.config.check import finish
from nicbus.config.parse import parse
from nicbus.providers.webhook import write_config
from nicbus.settings import flags
from nicbus.settings.model import Settings
from tests.support.provider_servers import Alibaba, Gce, Oke, Webhook, endpoints
from tests.support.providers import Running, nic

IPVLAN = {"interface": {"type": "IPVLAN"}}
RAIL = nic(if_name="rdma3", rdma_device="mlx5_3")
CKS_LABELS = {
    "cks.coreweave.com/cluster": "one",
    "backend.coreweave.cloud/leafgroup": "lg7",
    "backend.coreweave.cloud/neighbors.expected.ibp0.device": "leaf-3",
}


class Facts:
    def __init__(self, *addresses, gateways=(), labels=None, route=""):
        self._network, self._labels = Network(addresses, gateways, route), labels or {}

    async def labels(self):
        return self._labels

    async def whole_claim(self, claim):
        return {"metadata": {"uid": claim.uid}}

    async def network_of(self, device, routes_into):
        return self._network


@pytest.fixture
async def start(nowhere, sysfs):
    jobs = []

    def start(device, facts, cloud=None, **settings):
        urls = endpoints(nowhere, **({cloud.name: cloud.url} if cloud else {}))
        providers = Running(Settings(metadata_endpoints=urls, sysfs_root=sysfs, **settings))
        providers.facts = facts
        jobs.append(asyncio.create_task(providers.run()))
        providers.see(device)
        return providers

    yield start
    for job in jobs:
        job.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await job


async def completed(providers, device, config):
    await providers.first_offer(device)
    return msgspec.to_builtins(finish(await providers.with_cloud_profile(device, parse(config))))


@pytest.mark.parametrize("hint", ["", "CKS"])
async def test_cks_is_told_by_the_nodes_labels_and_names_each_ports_leaf(start, hint):
    port = nic(rdma_device="ibp0")
    providers = start(port, Facts(labels=CKS_LABELS), cloud_provider_hint=hint)
    await providers.offer_with(port, "coreweave.dra.net/leafSwitch", "leaf-3")
    assert providers.attributes_for(nic(2)) == {"coreweave.dra.net/leafgroup": "lg7"}


async def test_oke_gives_a_child_its_parents_place_in_the_child_range(start, serve):
    oke = serve(Oke())
    oke.documents["/opc/v2/instance/"] = {"shape": "BM.GPU.H100.8"}
    oke.documents[Oke.HOST]["rdmaFabricData"] = {"ipv6": False, "planes": 1}
    option = "--cloud-provider-options=oke.rdma-child-ipv4-cidr=10.192.0.0/14"
    options = flags.read([option], {}).cloud_provider_options
    providers = start(RAIL, Facts("10.224.3.17/12"), oke, cloud_provider_options=options)

    config = await completed(providers, RAIL, {"profile": "oke-rdma"})

    assert config["interface"]["addresses"] == ("10.192.3.17/14",)
    assert (config["interface"]["type"], config["sourceRouting"]) == ("IPVLAN", True)
    offer = await providers.first_offer(RAIL)
    assert offer["oke.dra.net/shape"] == "BM.GPU.H100.8"
    assert offer["oke.dra.net/rdmaChildIpv4Cidr"] == "10.192.0.0/14"


@pytest.mark.parametrize(
    ("device", "kind"),
    [
        (RAIL, "IPVLAN"),
        (nic(if_name="rdma_vf_rail2"), "IPVLAN"),
        (nic(attributes={"dra.net/ipv4": "10.224.3.17/12"}), "IPVLAN"),
        (nic(attributes={"dra.net/ipv4": "10.0.3.17/16"}, rdma_device="mlx5_0"), None),
    ],
)
async def test_okes_rails_give_children_though_the_claim_says_nothing(start, serve, device, kind):
    providers = start(device, Facts("10.224.3.17/12"), serve(Oke()))
    config = await completed(providers, device, {})
    assert config.get("interface", {}).get("type") == kind


def put(sysfs, path, text=""):
    (sysfs / path).parent.mkdir(parents=True, exist_ok=True)
    (sysfs / path).write_text(text)


FUNCTION = f"bus/pci/devices/{RAIL.pci_address}"
INFINIBAND = {f"{FUNCTION}/infiniband/mlx5_3/ports/1/link_layer": "InfiniBand\n"}
EXCLUSIVE = {"module/ib_core/parameters/netns_mode": "N\n"}
PLANES = {f"{FUNCTION}/net/rdma3": "", f"{FUNCTION}/net/rdma_p0_rail3": ""}


@pytest.mark.parametrize(
    ("device", "files", "config", "remedy"),
    [
        (RAIL, {}, {"interface": {"type": "Passthrough"}}, "remove interface.type"),
        (RAIL, PLANES, {}, "claim the rail's VF"),
        (nic(if_name="ib0"), INFINIBAND, {}, "--move-ib-interfaces=false"),
        (nic(if_name=""), INFINIBAND | EXCLUSIVE, {}, "mode to shared"),
    ],
)
async def test_what_oke_needs_stays_on_the_node_unless_profiles_are_off(
    start, serve, sysfs, device, files, config, remedy
):
    for path, text in files.items():
        put(sysfs, path, text)
    with pytest.raises(Refused, match=f"{remedy}.* --profile-provider=none"):
        await completed(start(device, Facts(), serve(Oke())), device, config)
    providers = start(device, Facts(), serve(Oke()), profile_provider="none")
    assert await completed(providers, device, config) == msgspec.to_builtins(finish(parse(config)))


@pytest.mark.parametrize("rival", ["10.208.7.0/24", "10.0.0.0/8", "10.209.0.1"])
async def test_okes_child_range_may_hide_nothing_that_the_node_uses(
    start, serve, monkeypatch, rival
):
    oke = serve(Oke())
    vnic = {"subnetCidrBlock": "10.0.0.0/16", "subnetCidrBlocks": [rival] * ("/24" in rival)}
    oke.documents["/opc/v2/vnics/"] = [vnic]
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "" if "/" in rival else rival)
    providers = start(RAIL, Facts("10.224.3.17/12", route=rival * ("/8" in rival)), oke)
    with pytest.raises(Refused, match=f"overlaps {rival}, .*oke.rdma-child-ipv4-cidr"):
        await completed(providers, RAIL, {})


@pytest.mark.parametrize(("mode", "kind"), [("802.3ad 4", "IPVLAN"), ("active-backup 1", None)])
async def test_alibabas_lacp_bonds_give_ipvlan_children_by_default(start, serve, sysfs, mode, kind):
    put(sysfs, "class/net/bond0/bonding/mode", mode)
    bond = nic(if_name="bond0", use="share", attributes={"dra.net/ipv6": "2001:db8::2/64"})
    providers = start(bond, Facts("2001:db8::2/64", gateways=("2001:db8::1",)), serve(Alibaba()))
    assert (await completed(providers, bond, {})).get("interface", {}).get("type") == kind


async def test_oke_on_an_ipv6_fabric_draws_from_the_parents_prefix(start, serve):
    oke = serve(Oke())
    oke.documents[Oke.HOST]["rdmaFabricData"] = {"ipv6": True, "planes": 1}
    providers = start(RAIL, Facts("2001:db8:3::9/64", gateways=("fe80::1",)), oke)
    config = await completed(providers, RAIL, IPVLAN)
    assert config["ipam"]["ranges"] == (
        {"subnet": "2001:db8:3::/64", "exclude": ("2001:db8:3::9",)},
    )
    assert (config["interface"]["acceptRA"], config["routes"][1]["gateway"]) == (False, "fe80::1")


async def test_a_rail_that_has_no_address_yet_makes_its_pod_wait(start, serve):
    providers = start(RAIL, Facts(), serve(Oke()))
    with pytest.raises(Refused, match=r"rdma3 has no address in 10\.224\."):
        await completed(providers, RAIL, IPVLAN)


async def test_gce_gives_a_child_an_alias_address_unless_it_has_its_own(start, serve):
    gce, device = serve(Gce()), nic()
    listed = {"mac": device.mac, "network": "projects/1/networks/a", "gateway": "192.0.2.1"}
    listed |= {"ipAliases": ["198.51.100.0/28"], "ipv6": ["2001:db8:0:1::/96"]}
    [path] = (path for path in gce.documents if "network-interfaces" in path)
    gce.documents[path] = [listed]
    providers = start(device, Facts(), gce)

    config = await completed(providers, device, IPVLAN)
    own = await completed(
        providers, device, {"interface": {"type": "IPVLAN", "addresses": "192.0.2.9/32"}}
    )

    subnets = [entry["subnet"] for entry in config["ipam"]["ranges"]]
    assert subnets == ["2001:db8:0:1::c0de:0/112", "198.51.100.0/28"]
    assert ("ipam" in own, own["routes"][1]["gateway"]) == (False, "192.0.2.1")


async def test_alibaba_gives_a_bonds_child_an_address_of_the_fabrics_block(start, serve):
    bond = nic(if_name="bond0")
    providers = start(
        bond, Facts("2001:db8:0:5::2/64", gateways=("2001:db8:0:5::1",)), serve(Alibaba())
    )
    config = await completed(providers, bond, {"profile": "alibaba-eflo-subinterface"})
    assert config["ipam"]["ranges"] == ({"subnet": "2001:db8:0:5:0:f:0:c00/124"},)
    assert config["neighbors"][0]["hardwareAddr"] == "00:00:5e:00:01:01"
    assert config["interface"]["addrGenMode"] == 1


@pytest.mark.parametrize(
    ("option", "words"),
    [("oke.typo=1", "oke.typo"), ("oke.rdma-child-ipv4-cidr=10.224.0.0/14", "overlaps")],
)
def test_a_bad_option_stops_the_start(option, words):
    settings = flags.read([f"--cloud-provider-options={option}", "--cloud-provider-hint=NONE"], {})
    with pytest.raises(ValueError, match=words):
        Running(settings)


async def test_a_webhook_is_told_the_claim_in_the_old_way_and_the_new(start, serve):
    webhook, claim = serve(Webhook(cloud=False)), Ref(namespace="default", name="a", uid="1f")
    roles = {"cloud_provider_hint": "NONE", "profile_provider": "webhook"}
    providers = start(nic(), Facts(), webhook_url=webhook.url, **roles)
    config = parse({"profile": "example.com/blue"})
    await providers.allocate_profile(claim, nic(), config, lambda hold: asyncio.sleep(0))
    body = webhook.calls[-1].body
    assert (body["claim_uid"], body["claim"]) == ("1f", {"metadata": {"uid": "1f"}})


@pytest.mark.parametrize(("given", "sent"), [(0, 0), (1, 1), (2, 2), (True, 2)])
def test_accept_ra_is_taken_as_a_number_and_sent_to_a_webhook_as_one(given, sent):
    written = write_config(parse({"interface": {"acceptRA": given}}))["interface"]["acceptRA"]
    assert (written, type(written)) == (sent, int)
