"""What a claim may say over its class, with nothing set."""

import pytest

from nicbus.config.faults import ConfigError
from nicbus.config.select import Entry, for_request

GATEWAY, OTHER = "192.0.2.1", "192.0.2.9"
ROUTE = {"destination": "198.51.100.0/24", "gateway": GATEWAY}
ROUTED, DEFAULT = {"routes": [ROUTE]}, {"defaultRoute": [GATEWAY]}
POOL = {"ipam": {"ranges": [{"subnet": "192.0.2.0/24", "gateway": GATEWAY}]}}
MAC = "02:00:5e:00:53:01"


def link(**fields):
    return {"interface": fields}


def sysctl(name, value, family=4):
    return link(sysctls={f"net.ipv{family}.conf.IFNAME.{name}": value})


def route(destination, gateway=OTHER, **more):
    return {"routes": [{"destination": destination, "gateway": gateway, **more}]}


def features(**names):
    return {"ethtool": {"features": {key.replace("_", "-"): on for key, on in names.items()}}}


def chosen(of_claim, *of_class):
    entries = [Entry("FromClass", (), layer) for layer in of_class]
    return for_request([*entries, Entry("FromClaim", (), of_claim)], "nic").config


FIXED = link(addresses=["192.0.2.5/24"])
OVERRIDES = [
    (link(bridge={"egressRate": 1000}), link(bridge={"egressRate": 0}), "bridge.egressRate"),
    (link(forwarding=False), link(forwarding=True), "interface.forwarding"),
    ({"verify": {"gateway": True}}, {"verify": {"gateway": False}}, "verify.gateway"),
    (link(requireCarrier=True), link(requireCarrier=False), "interface.requireCarrier"),
    ({"env": {"A": "1"}}, {"env": {"A": "2"}}, "env.A"),
    (link(forwarding=False), sysctl("forwarding", 1, 6), "IFNAME.forwarding"),
    (link(mtu=1400), sysctl("mtu", 1280, 6), "IFNAME.mtu"),
    (sysctl("forwarding", 0), link(forwarding=True), "interface.forwarding"),
    (link(bridge={"egressRate": 1000}), link(type="Macvlan"), "interface.type"),
    (link(macvlan={}), link(type="IPVLAN"), "interface.type"),
    (features(tso=False), features(tx_tcp6_segmentation=True), "tx-tcp6-segmentation"),
    (features(rx_gro=False), features(gro=True), "features.gro"),
    (link(dhcp=True), link(addressing="Unnumbered"), "interface.addressing"),
    (link(addressing="DHCP"), link(dhcp=False), "interface.dhcp"),
    (link(addressing="Unnumbered"), link(acceptRA=True), "interface.acceptRA"),
    (FIXED, link(dhcp=True), "interface.dhcp"),
    (FIXED, link(addresses=["192.0.2.6/24"]), "interface.addresses"),
    (FIXED, POOL, "ipam.ranges"),
    (FIXED, {"profile": "blue"}, "profile"),
    ({"profile": "blue"}, FIXED, "interface.addresses"),
    ({"profile": "blue"}, {"profile": "red"}, "profile"),
    (ROUTED, route("198.51.100.0/24"), "routes[0].destination"),
    (ROUTED, route("198.51.100.0/25"), "routes[0].destination"),
    (ROUTED, route("198.51.100.7/32", None, scope=253), "routes[0].destination"),
    (ROUTED, {"rules": [{"table": 7}]}, "rules[0]"),
    (ROUTED, link(vrf={"name": "blue"}), "interface.vrf.name"),
    (ROUTED, {"neighbors": [{"destination": GATEWAY, "hardwareAddr": MAC}]}, "[0].destination"),
    (DEFAULT, {"defaultRoute": []}, "defaultRoute"),
    (DEFAULT, route("0.0.0.0/1"), "routes[0].destination"),
    ({"defaultRoute": []}, route("0.0.0.0/1"), "routes[0].destination"),
    ({"defaultRoute": []}, link(dhcp=True, dhcpDefaultRoute=True), "dhcpDefaultRoute"),
    (link(dhcp=True, dhcpDefaultRoute=False), DEFAULT, "defaultRoute"),
    (route("0.0.0.0/0"), DEFAULT, "defaultRoute"),
    ({"rules": [{"priority": 9, "table": 7}]}, {"rules": [{"priority": 8}]}, "rules[0]"),
    ({"sourceRouting": True}, {"rules": [{"priority": 8}]}, "rules[0]"),
    ({"sourceRouting": True}, {"sourceFallback": True}, "sourceFallback"),
    (link(acceptRA=1), link(acceptRA=True), "interface.acceptRA"),
    ({}, FIXED | {"ipam": {"conflictDetection": False}}, "ipam.conflictDetection"),
    ({}, sysctl("proxy_arp", 1), "IFNAME.proxy_arp"),
    ({}, link(arpIgnore=0), "interface.arpIgnore"),
    (link(type="Bridge"), sysctl("arp_announce", 0), "IFNAME.arp_announce"),
]


@pytest.mark.parametrize(("of_class", "of_claim", "field"), OVERRIDES)
def test_an_override_is_refused_by_name_until_the_class_allows_it(of_class, of_claim, field):
    with pytest.raises(ConfigError, match="`final: false` in the DeviceClass") as refusal:
        chosen(of_claim, of_class)
    assert [fault.field.endswith(field) for fault in refusal.value.faults] == [True]
    assert chosen(of_claim, of_class | {"final": False}) != chosen({}, of_class)


@pytest.mark.parametrize(
    ("of_class", "of_claim"),
    [
        (link(mtu=1400), link(mtu=1400, name="net1")),
        (link(macvlan={}), link(type="Macvlan", macvlan={"mode": "private"})),
        (link(bridge={"egressRate": 1000}), link(bridge={"ingressRate": 5})),
        (link(vlan={"id": 7}), link(type="Macvlan")),
        (link(dhcp=True), link(addressing="DHCP", dhcpDefaultRoute=True)),
        (link(addressing="Static"), FIXED),
        (link(forwarding=False), sysctl("forwarding", 0)),
        (features(tso=False), features(gro=True, tx_tcp_segmentation=False)),
        ({"env": {"A": "1"}}, {"env": {"B": "2"}}),
        (ROUTED, route("203.0.113.0/24")),
        (ROUTED, route("198.51.100.0/25", GATEWAY)),
        (ROUTED, route("198.51.100.0/24", table=7)),
        (ROUTED, {"defaultRoute": [OTHER], "sourceRouting": True}),
        (ROUTED, {"rules": [{"destination": "203.0.113.0/24", "table": 7}]}),
        (POOL | DEFAULT, {"routes": [{"destination": "203.0.113.0/24"}]}),
        ({"rules": [{"priority": 9, "table": 7}]}, {"rules": [{"priority": 10}]}),
        ({"ipam": {"conflictDetection": False}}, FIXED | {"ipam": {"conflictDetection": False}}),
    ],
)
def test_what_the_class_left_unsaid_or_says_too_is_free(of_class, of_claim):
    assert chosen(of_claim, of_class) == chosen(of_claim, of_class | {"final": False})


def test_a_class_may_have_a_final_config_and_another_with_defaults():
    layers = link(forwarding=False), link(mtu=1400) | {"final": False}
    assert chosen(link(mtu=9000), *layers).interface.mtu == 9000
    with pytest.raises(ConfigError, match=r"interface\.forwarding is true"):
        chosen(link(forwarding=True), *layers)


def test_a_final_pool_still_takes_requests():
    open_pool = {"ipam": POOL["ipam"] | {"allowRequests": True}}
    entries = [Entry("FromClass", (), open_pool), Entry("FromClaim", (), FIXED)]
    assert for_request(entries, "nic").requested == ("192.0.2.5/24",)


@pytest.mark.parametrize("key", ["final", "reserveSubnets"])
def test_a_claim_cannot_give_itself_leave(key):
    with pytest.raises(ConfigError, match=f"{key} .*is for a DeviceClass's config"):
        chosen({key: False}, {"final": False})
