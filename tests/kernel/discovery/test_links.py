"""Links, their attributes and their names, followed as they change."""

import asyncio
import errno

import pytest

from nicbus.settings.model import Settings
from nicbus_netagent.discovery import Discovery, events, inventory
from nicbus_netagent.discovery.host import Host
from nicbus_netagent.kernel import links
from nicbus_netagent.kernel.netlink import KernelError
from tests.support import bpf

IS_DATA0 = 'attributes["dra.net/ifName"].StringValue == "data0"'


async def test_a_link_is_described_as_dranet_describes_it(host, discover):
    addresses = ("198.51.100.9/24", "192.0.2.10/24", "169.254.0.1/16", "2001:db8::1/64")
    nic = host.add_nic("data0", *addresses, mtu=9000)
    host.ip("link set data0 alias spare", "route add default via 2001:db8::fe metric 50 proto ra")
    found = await discover()
    await found.until(lambda: found["data0"].attributes["dra.net/state"] == "up")

    assert found["data0"].attributes == {
        "dra.net/ifName": "data0",
        "dra.net/mac": nic.mac,
        "dra.net/mtu": 9000,
        "dra.net/encapsulation": "ether",
        "dra.net/alias": "spare",
        "dra.net/state": "up",
        "dra.net/type": "veth",
        "dra.net/ipv4": "192.0.2.10/24,198.51.100.9/24",
        "dra.net/ipv6": "2001:db8::1/64",
        "dra.net/ebpf": False,
        "dra.net/sriov": False,
        "dra.net/virtual": True,
        "dra.net/rdma": False,
        "dra.net/driver": "veth",  # DraNet lacks these two.
        "dra.net/speed": 10000,
    }
    assert found["data0"].if_index == host.links()["data0"]["ifindex"]
    assert found["data0"].ipv6_gateway == "2001:db8::fe"
    assert [device.name for device in found.devices()] == ["data0", "lo", "uplink"]


async def test_a_tun_link_has_no_mac(host, discover):
    host.ip("tuntap add tun0 mode tun")
    attributes = (await discover())["tun0"].attributes
    words = [attributes[f"dra.net/{name}"] for name in ("type", "encapsulation", "mac", "state")]
    assert words == ["tuntap", "none", "", "down"]


async def test_changes_are_followed_without_a_rescan(host, discover):
    found = await discover(inventory_max_poll_interval=3600)
    host.add_nic("data0")
    await found.until(lambda: found.offered() == {"data0"})
    host.ip("address add 192.0.2.10/24 dev data0")
    await found.until(lambda: found["data0"].attributes["dra.net/ipv4"] == "192.0.2.10/24")
    host.ip("link set data0 down", "link set data0 name data1")
    await found.until(lambda: found.offered() == {"data1"})
    host.remove_nic("data0")
    await found.until(lambda: set(found.inventories[-1]) == {"lo", "uplink"})
    assert all(a != b for a, b in zip(found.inventories, found.inventories[1:], strict=False))


async def test_two_links_can_swap_their_names(host, discover):
    one, two = host.add_nic("one", up=False), host.add_nic("two", up=False)
    found = await discover()
    host.ip("link set one name spare", "link set two name one", "link set spare name two")
    assert (await found.lookup("two")).mac == one.mac
    await found.until(lambda: (found["one"].mac, found["two"].mac) == (two.mac, one.mac))
    assert found.offered() == {"one", "two"}


async def test_a_lookup_sees_the_host_as_it_is_now(host, discover):
    found = await discover()
    host.add_nic("Data_0", up=False)
    assert (await found.lookup("net-irqxiyk7ga")).if_name == "Data_0"
    host.ip("link set Data_0 alias quiet")  # A link that is down sends no event for this.
    assert (await found.lookup("net-irqxiyk7ga")).attributes["dra.net/alias"] == "quiet"
    host.remove_nic("Data_0")
    assert await found.lookup("net-irqxiyk7ga") is None
    for name in ("absent", "", "../lo", "x" * 300, "net-!", "pci-0000-00-00-0", "a\0b"):
        assert await found.lookup(name) is None


async def test_awkward_names_are_distinct_and_stable(host, discover):
    wanted = {
        "net-jrqwex2b": "Lab_A",
        "lab-a": "lab-a",
        "net-nrqweltb": "lab.a",
        "net-l54a": "_x",
        "net-nzsxillmgu2gc": "net-l54a",
    }
    host.add_nics(list(wanted.values()))
    for found in (await discover(), await discover()):
        assert {name: found[name].if_name for name in found.offered()} == wanted
        assert {name: (await found.lookup(name)).if_name for name in wanted} == wanted


async def test_links_whose_names_are_not_text_are_listed_and_not_offered(host, discover):
    host.sh(r"""ip link add "$(printf 'a\376')" type veth peer name "$(printf 'a\377')" """)
    found = await discover()
    assert found.offered() == set()
    assert [device.why_not for device in found.devices()].count("its name is not UTF-8") == 2


async def test_a_burst_that_overflows_the_socket_is_caught_up(host, discover, monkeypatch):
    monkeypatch.setattr(events, "_ROOM_BYTES", 4096)
    found = await discover(inventory_max_poll_interval=3600)
    host.ip(*(f"link add a{n} type veth peer name b{n}" for n in range(150)))
    await found.until(lambda: len(found.offered()) == 300)
    assert len(found.inventories) < 50


@pytest.mark.parametrize(("flood_s", "ends"), [(3600, True), (0.01, False)])
async def test_a_flood_is_told_of_at_its_end_or_once_it_has_lasted(
    host, discover, monkeypatch, flood_s, ends
):
    monkeypatch.setattr(Discovery, "_wait", lambda *_: asyncio.Future())  # Only the test steps it.
    found = await discover()
    monkeypatch.setattr(inventory, "_FLOOD_S", flood_s)
    monkeypatch.setattr(inventory, "_QUIET_S", -1)
    monkeypatch.setattr(Host, "is_behind", True)
    found.inventories.clear()
    for name in ("first", "second"):
        host.ip(f"link add {name} type veth peer name {name}-peer")
        assert await found.lookup(name)
    if ends:
        assert found.inventories == []
        monkeypatch.setattr(Host, "is_behind", False)
        await found.settle()
    await found.until(lambda: found.inventories and found.inventories[-1]["second"])


async def test_a_start_survives_links_that_never_hold_still(host, discover, monkeypatch):
    def interrupted(_):
        raise KernelError(errno.EAGAIN, "the tables kept changing")

    host.add_nic("data0")
    monkeypatch.setattr(links, "dump", interrupted)
    assert (await discover()).offered() == {"data0"}


async def test_a_tc_filter_is_reported_by_name(host, discover):
    host.add_nic("data0")
    found = await discover(inventory_max_poll_interval=3600)
    with host.entered():
        bpf.add_tc_filter("data0", "out.o:[tc]", bpf.TC_EGRESS)
        bpf.add_tc_filter("data0", "in.o:[classifier]")
    names = "in.o:[classifier],out.o:[tc]"
    await found.until(lambda: found["data0"].attributes["dra.net/tcFilterNames"] == names)
    assert found["data0"].attributes["dra.net/ebpf"] is True
    host.run("tc", "qdisc", "delete", "dev", "data0", "clsact")
    await found.until(lambda: found["data0"].attributes["dra.net/ebpf"] is False)


async def test_a_tcx_program_is_reported_by_name_at_the_next_rescan(host, discover):
    host.add_nic("data0", up=False)
    found = await discover(inventory_max_poll_interval=0.2, inventory_min_poll_interval=0.1)
    with host.entered():
        bpf.attach_tcx("data0", "on_ingress")
        bpf.attach_tcx("data0", "on_egress", bpf.TCX_EGRESS)
    names = "on_egress,on_ingress"
    await found.until(lambda: found["data0"].attributes["dra.net/tcxProgramNames"] == names)
    assert found["data0"].attributes["dra.net/ebpf"] is True


async def test_links_that_can_not_move_are_not_offered(host, discover):
    host.add_nics(["port1", "docker0", "data0"])
    host.ip("link add br7 type bridge", "link set port1 master br7")
    found = await discover()
    assert found.offered() == {"data0"}
    assert found["port1"].why_not == "it is a port of bridge br7"
    assert "does not move" in found["br7"].why_not
    host.ip("link delete br7")
    await found.until(lambda: found.offered() == {"data0", "port1"})


async def test_a_selected_link_is_shared_and_never_moved(host, discover):
    nic = host.add_nic("data0")
    host.add_nic("data1", "192.0.2.11/24")
    # For data0 and data1 the second half is an evaluation error and false.
    found = await discover(share=f'{IS_DATA0} || attributes["dra.net/ipv4"].StringValue == ""')
    assert (found.offered("share"), found.offered()) == ({"data0"}, {"data1"})
    assert (found["data0"].speed_mbps, found["data1"].speed_mbps) == (10_000, 0)
    assert found.owner_of(nic.mac) == "data0"
    host.ip("link set data0 down")
    assert (await found.lookup("data0")).speed_mbps == 10_000


async def test_sharing_everything_takes_the_uplink_and_leaves_ports_and_tunnels(host, discover):
    host.add_nic("port1")
    host.ip("link add br7 type bridge", "link set port1 master br7", "tuntap add tun0 mode tun")
    found = await discover(share="true")
    assert (found.offered("share"), found.offered()) == ({"uplink", "br7"}, set())
    assert "only an Ethernet link" in found["tun0"].why_not


async def test_a_share_expression_that_fails_selects_nothing(host, discover):
    host.add_nic("data0")
    found = await discover(share='attributes["dra.net/pciVendor"].StringValue != ""')
    assert (found.offered("share"), found.offered()) == (set(), {"data0"})


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"share": "attributes["}, "--share is 'attributes"),
        ({"api_server_addresses": ("api.example",)}, "--api-server-addresses has 'api.example'"),
    ],
)
def test_a_bad_flag_is_refused_by_name(settings, words):
    with pytest.raises(ValueError, match=words):
        Discovery(Settings(**settings), print, print)
