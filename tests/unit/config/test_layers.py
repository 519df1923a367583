import msgspec
import pytest

from nicbus.config.check import finish
from nicbus.config.faults import ConfigError
from nicbus.config.merge import merge
from nicbus.config.parse import parse
from nicbus.config.select import Entry, for_request

IPAM = {"ipam": {"ranges": [{"subnet": "192.0.2.0/24", "gateway": "192.0.2.1"}]}}


def merged(*layers):
    return msgspec.json.decode(msgspec.json.encode(merge(*map(parse, layers))))


def of_class(parameters, *requests):
    return Entry("FromClass", requests, parameters)


def of_claim(parameters, *requests):
    return Entry("FromClaim", requests, parameters)


def refused(*entries):
    with pytest.raises(ConfigError) as caught:
        for_request(entries, "nic")
    return caught.value


def route(destination, gateway, **rest):
    return {"destination": destination, "gateway": gateway, **rest}


def test_a_later_false_or_zero_wins_and_what_is_unsaid_stays():
    low = {"interface": {"name": "net1", "forwarding": True, "arpIgnore": 2}, "vf": {"vlan": 7}}
    high = {"interface": {"name": "", "forwarding": False, "arpIgnore": 0}, "vf": {"vlan": 0}}
    assert merged(low, high) == high | {"interface": high["interface"] | {"name": "net1"}}


def test_lists_are_joined_and_the_later_of_two_duplicates_is_kept():
    rule = {"priority": 5, "table": 7}
    neighbor = {"destination": "192.0.2.1", "hardwareAddr": "02:00:00:00:00:02"}
    low = {
        "interface": {"addresses": ["192.0.2.5/24", "192.0.2.6/24"]},
        "routes": [route("::/0", "fe80::1", table=254), route("::/0", "fe80::1", table=7)],
        "rules": [rule],
        "neighbors": [neighbor | {"hardwareAddr": "02:00:00:00:00:01"}],
    }
    high = {
        "interface": {"addresses": ["192.0.2.5/24"]},
        "routes": [route("::/0", "fe80::2")],
        "rules": [rule],
        "neighbors": [neighbor],
    }
    assert merged(low, high) == {
        "interface": {"addresses": ["192.0.2.6/24", "192.0.2.5/24"]},
        "routes": [route("::/0", "fe80::1", table=7), route("::/0", "fe80::2")],
        "rules": [rule, rule],
        "neighbors": [neighbor],
    }


def test_a_later_layers_features_come_last_and_the_earlier_layer_is_not_changed():
    low = parse({"ethtool": {"features": {"tso": True, "tx-tcp-segmentation": True}}})
    features = merge(low, parse({"ethtool": {"features": {"tso": False}}})).ethtool.features
    assert list(features.items()) == [("tx-tcp-segmentation", True), ("tso", False)]
    assert low.ethtool.features["tso"] is True


@pytest.mark.parametrize(
    ("low", "high"),
    [
        ({"addresses": ["192.0.2.5/24"], "addressing": "Static"}, {"dhcp": True}),
        ({"dhcp": True, "dhcpDefaultRoute": True}, {"addressing": "Unnumbered"}),
        ({"addressing": "DHCP"}, {"dhcp": False, "addresses": ["192.0.2.5/24"]}),
        ({"type": "IPVLAN", "ipvlan": {"mode": "l3"}}, {"type": "Macvlan"}),
        ({"vrf": {"name": "red", "table": 7}}, {"vrf": {"name": "blue"}}),
    ],
)
def test_a_later_choice_drops_the_settings_of_the_earlier_one(low, high):
    assert merged({"interface": low}, {"interface": high}) == {"interface": high}


def test_limits_hold_for_the_merged_lists():
    layer = parse({"rules": [{"table": number} for number in range(600)]})
    with pytest.raises(ConfigError, match="rules is a list of 1200: use at most 1024"):
        finish(merge(layer, layer))


def test_the_class_comes_first_then_the_claims_configs_in_order():
    entries = [
        of_claim({"interface": {"mtu": 2000, "name": "first"}}),
        of_claim({"interface": {"name": "second"}}),
        of_class({"interface": {"mtu": 1500, "arpIgnore": 1}, "final": False}),
    ]
    link = for_request(entries, "nic").config.interface
    assert (link.name, link.mtu, link.arp_ignore) == ("second", 2000, 1)


@pytest.mark.parametrize(
    ("named", "result", "applies"),
    [
        ((), "a", True),
        (("a",), "a/fast", True),
        (("b", "a/fast"), "a/fast", True),
        (("a/slow",), "a/fast", False),
        (("a",), "ab", False),
    ],
)
def test_a_config_covers_its_requests_and_their_subrequests(named, result, applies):
    config = for_request([of_claim({"profile": "p"}, *named)], result).config
    assert (config.profile == "p") is applies


def test_faults_of_all_matching_configs_are_reported_each_with_its_origin():
    error = refused(
        of_class({"interface": {"mtu": 1}}),
        of_claim({"wrong": "for another request"}, "other"),
        of_claim({"interface": {"mtu": 2}}),
    )
    assert [str(fault).partition(":")[0] for fault in error.faults] == [
        "interface.mtu (in the DeviceClass's config) is 1",
        "interface.mtu (in the claim's config 2) is 2",
    ]


def test_a_conflict_between_class_and_claim_says_how_to_end_it():
    error = refused(
        of_class({"interface": {"dhcp": True}, "final": False}),
        of_claim({"interface": {"addresses": "::2/64"}}),
    )
    assert "set interface.dhcp to false" in str(error)


def test_vf_settings_come_only_from_a_class():
    assert for_request([of_class({"vf": {"vlan": 7}})], "nic").config.vf.vlan == 7
    assert "only from a DeviceClass" in str(refused(of_claim({"vf": {"vlan": 0}})))


def test_a_claim_for_a_macvlan_is_refused_where_the_class_has_vf_settings():
    error = refused(of_class({"vf": {"vlan": 7}}), of_claim({"interface": {"type": "macvlan"}}))
    assert [fault.field for fault in error.faults] == ["vf"]


def test_a_vfio_device_takes_a_mac_and_no_other_interface_setting():
    link = {"hardwareAddr": "02:00:00:00:00:01", "mtu": 9000}
    error = refused(of_class({"vf": {"driver": "vfio-pci"}} | IPAM), of_claim({"interface": link}))
    assert [fault.field for fault in error.faults] == ["interface.mtu", "ipam"]


@pytest.mark.parametrize(
    "choice",
    [
        {"interface": {"addresses": ["192.0.2.5/24"]}},
        {"interface": {"dhcp": True}},
        {"interface": {"addressing": "DHCP"}},
        {"interface": {"addressing": "Unnumbered"}},
        {"ipam": {"ranges": [{"subnet": "192.0.2.4/30"}]}},
        {"ipam": {"conflictDetection": False}},
        {"profile": "other"},
    ],
)
def test_where_the_class_sets_ipam_the_claim_cannot_choose_addresses(choice):
    assert "can't choose addresses" in str(refused(of_claim(choice), of_class(IPAM)))
    entries = [of_claim(choice), of_class(IPAM, "other"), of_class({"final": False})]
    assert for_request(entries, "nic").config == parse(choice)


def test_a_route_without_a_gateway_takes_that_of_the_classs_range():
    claim = of_claim({"interface": {"dhcp": False}, "routes": [{"destination": "198.51.100.0/24"}]})
    config = finish(for_request([of_class(IPAM), claim], "nic").config)
    assert [(one.gateway, one.scope) for one in config.routes] == [("192.0.2.1", None)]
    error = refused(of_class(IPAM), of_claim({"routes": [{"destination": "2001:db8::/32"}]}))
    assert [fault.field for fault in error.faults] == ["routes[0].gateway"]
