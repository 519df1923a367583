"""VLANs, bridges, bonds, sysctls, the default route, and addresses that a claim asks of a pool."""

import pytest

from nicbus.config import multi_device
from nicbus.config.check import finish
from nicbus.config.faults import ConfigError
from nicbus.config.parse import parse
from nicbus.config.sections import bond
from nicbus.config.select import Entry, for_request
from nicbus.networks.routing import idle_default_routes
from nicbus.settings import vf_rules

RANGES = [{"subnet": "192.0.2.0/24", "rangeStart": "192.0.2.10"}]
OPEN = {"ipam": {"ranges": RANGES, "allowRequests": True}}
BOND = {"name": "bond0"}


def link(**said):
    return {"interface": said}


def selected(of_class, of_claim=None):
    return for_request([Entry("FromClass", (), of_class), Entry("FromClaim", (), of_claim)], "nic")


@pytest.mark.parametrize(
    ("of_class", "of_claim", "words"),
    [
        ({}, link(vlan={"id": 5}), "only from a DeviceClass"),
        (link(vlan={"id": 5}), link(type="Passthrough"), "for a VF use vf.vlan"),
        (link(type="VLAN"), {}, "interface.vlan.id is missing"),
        (link(vlan={"id": 4095}), {}, "from 1 to 4094"),
        (link(type="Macvlan", bridge={"hairpin": True}), {}, "needs interface.type Bridge"),
        (link(type="IPVLAN", bond=BOND), {}, "has its parent's MAC"),
        (link(name="bond0", bond=BOND), {}, "other than its port's"),
        (link(bond=BOND | {"lacpRate": "fast"}), {}, "use mode 802.3ad"),
        (link(sysctls={"net.ipv4.conf.net1.rp_filter": 1}), {}, "IFNAME in place of net1"),
        (link(sysctls={"net.ipv4.conf.all.rp_filter": 1}), {}, "securityContext.sysctls"),
        (link(sysctls={"net.ipv4.conf.IFNAME.../../ip_forward": 1}), {}, "not one link's"),
        (link(sysctls={"net.ipv4.conf.IFNAME.rp_filter": "strict"}), {}, "a whole number"),
        ({"defaultRoute": ["192.0.2.1", "192.0.2.2"]}, {}, "for IPv4, IPv6 or each"),
        ({"defaultRoute": "192.0.2.1"}, link(vrf={"name": "blue"}), "a table of its own"),
        ({"ipam": {"sticky": True}}, {}, "give ipam.ranges too"),
        ({"ipam": {"sticky": True, "ranges": [{"fromLink": True}]}}, {}, "its own subnet"),
        ({"ipam": {"ranges": RANGES}}, link(addresses="192.0.2.20/24"), "ipam.allowRequests"),
        (OPEN, link(addresses="192.0.2.2/24"), "192.0.2.10-192.0.2.254"),
        (OPEN, link(addresses="192.0.2.20/25"), "as in 192.0.2.20/24"),
        (OPEN, link(addresses=["192.0.2.20/24", "192.0.2.21/24"]), "one address of each range"),
    ],
)
def test_what_cannot_work_is_refused_with_the_remedy(of_class, of_claim, words):
    with pytest.raises(ConfigError) as error:
        finish(selected(of_class, of_claim).config)
    assert words in str(error.value)


def test_a_claim_cannot_leave_its_classs_vlan_by_another_type():
    interface = finish(selected(link(vlan={"id": 5}), link(type="Macvlan")).config).interface
    assert (interface.type, interface.vlan_id) == ("Macvlan", 5)


def test_an_address_that_is_asked_of_a_pool_is_not_a_fixed_one():
    found = selected(OPEN, link(addresses="192.0.2.20/24"))
    assert (found.requested, found.config.interface.addresses) == (("192.0.2.20/24",), ())


@pytest.mark.parametrize("later", [[], ["192.0.2.9"]])
def test_a_later_default_route_takes_the_earlier_ones_place(later):
    found = selected({"defaultRoute": ["192.0.2.1"], "final": False}, {"defaultRoute": later})
    assert found.config.default_route == tuple(later)


def test_a_default_route_that_carries_nothing_is_pointed_out():
    routes = {"routes": [{"destination": "0.0.0.0/0", "gateway": "192.0.2.1"}]}
    [fault] = idle_default_routes(parse(routes))
    assert "use defaultRoute: [192.0.2.1]" in str(fault)
    for used in ({"sourceRouting": True}, link(vrf={"name": "blue"})):
        assert not list(idle_default_routes(parse(routes | used)))


def test_a_bond_has_one_address_and_its_ports_must_agree():
    said = link(bond=BOND | {"mode": 1}, addresses="192.0.2.5/24")
    config = parse(said)
    assert not list(multi_device.faults([Entry("FromClaim", (), said)], {"a": config}, {"a": 2}))
    ports = [
        (one.interface.addresses, is_further) for one, is_further in bond.assign_ports([config] * 2)
    ]
    assert ports == [(("192.0.2.5/24",), False), ((), True)]

    configs = {"a": config, "b": parse(link(bond=BOND))}
    [fault] = multi_device.faults([], configs, {"a": 1, "b": 1})
    assert "give them one config" in str(fault)


def test_each_pf_gets_the_count_of_its_rule():
    name = 'attributes["dra.net/ifName"].StringValue'
    rules = vf_rules.parse(f'8: {name} == "a;b"; 0:{name} == "c";')
    assert [(one.vfs, bool(one.selects({"dra.net/ifName": "a;b"}, "n1", {}))) for one in rules] == [
        (8, True),
        (0, False),
    ]
    for wrong, words in (("8", "use COUNT: CEL"), ("8: eth0", "undeclared reference")):
        with pytest.raises(ValueError, match=words):
            vf_rules.parse(wrong)
