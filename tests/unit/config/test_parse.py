import msgspec
import pytest

from nicbus.config.check import finish
from nicbus.config.faults import ConfigError
from nicbus.config.fields import fields_of
from nicbus.config.forms import either
from nicbus.config.model import Config
from nicbus.config.parse import decode, parse


def plain(config):
    sections = msgspec.json.decode(msgspec.json.encode(config))
    return {key: section for key, section in sections.items() if section}


def faults(value):
    with pytest.raises(ConfigError) as caught:
        finish(parse(decode(value) if isinstance(value, bytes) else value))
    return {fault.field: str(fault) for fault in caught.value.faults}


def nested(field, value):
    """{"a": [{"b": value}]} for "a[0].b", beside the keys that such an item needs."""
    needed = {
        "routes": {"destination": "198.51.100.0/24", "gateway": "192.0.2.1"},
        "neighbors": {"destination": "192.0.2.1", "hardwareAddr": "02:00:00:00:00:01"},
        "ranges": {"subnet": "192.0.2.0/24", "rangeStart": "192.0.2.10"},
        "rules": {"destination": "198.51.100.0/24"},
    }
    for step in reversed(field.split(".")):
        key = step.removesuffix("[0]")
        if key != step:
            value = [needed[key] | value if key in needed and isinstance(value, dict) else value]
        value = {key: {"name": "blue"} | value if key == "vrf" else value}
    return value


def test_every_dranet_field_is_read_as_written():
    config = {
        "profile": "example.com/blue",
        "interface": {
            "name": "net1",
            "addresses": ["192.0.2.5/24", "2001:db8::5/64"],
            "dhcp": False,
            "mtu": 9000,
            "hardwareAddr": "02:00:5e:00:53:01",
            "gsoMaxSize": 1,
            "groMaxSize": 2,
            "gsoIPv4MaxSize": 3,
            "groIPv4MaxSize": 4,
            "disableEbpfPrograms": True,
            "forwarding": True,
            "arpIgnore": 8,
            "arpAnnounce": 0,
        },
        "routes": [
            {"destination": "0.0.0.0/0", "gateway": "192.0.2.1", "source": "192.0.2.5"},
            {"destination": "2001:db8:1::/48", "scope": 253, "table": 100},
        ],
        "rules": [
            {"priority": 9, "source": "192.0.2.5/32", "destination": "0.0.0.0/1", "table": 7}
        ],
        "neighbors": [{"destination": "192.0.2.1", "hardwareAddr": "01:00:5e:00:53:02"}],
        "ethtool": {"features": {"tso": False}, "privateFlags": {"legacy rx": True}},
    }
    assert plain(finish(parse(config))) == config


@pytest.mark.parametrize(
    ("field", "written", "meant"),
    [
        ("interface.mtu", "9000", 9000),
        ("interface.mtu", " 9000 ", 9000),
        ("interface.mtu", 9000.0, 9000),
        ("interface.forwarding", "True", True),
        ("interface.forwarding", 0, False),
        ("ethtool.features.tso", "off", False),
        ("ethtool.features.tso", None, False),
        ("interface.name", " net1\n", "net1"),
        ("interface.name", "réseau0", "réseau0"),
        ("interface.vrf.name", "red+1", "red+1"),
        ("interface.type", "ipvlan", "IPVLAN"),
        ("interface.addressing", "dhcp", "DHCP"),
        ("interface.ipvlan.mode", "L3S", "l3s"),
        ("interface.arpIgnore", "8", 8),
        ("interface.hardwareAddr", "02-AB-00-00-00-01", "02:ab:00:00:00:01"),
        ("interface.hardwareAddr", "02ab.0000.0001", "02:ab:00:00:00:01"),
        ("interface.hardwareAddr", "02AB00000001", "02:ab:00:00:00:01"),
        ("interface.hardwareAddr", "-".join(["AB"] * 20), ":".join(["ab"] * 20)),
        ("interface.addresses", "192.0.2.5/24", ["192.0.2.5/24"]),
        ("interface.addresses[0]", "192.0.2.5/255.255.255.0", "192.0.2.5/24"),
        ("interface.addresses[0]", "2001:DB8:0::05/64", "2001:db8::5/64"),
        ("routes[0].destination", "198.51.100.77/24", "198.51.100.0/24"),
        ("routes[0].destination", "::ffff:198.51.100.0/120", "198.51.100.0/24"),
        ("routes[0].gateway", "::ffff:192.0.2.9", "192.0.2.9"),
        ("routes[0].scope", "link", 253),
        ("ipam.ranges[0].exclude[0]", "192.0.2.20 - 192.0.2.29", "192.0.2.20-192.0.2.29"),
    ],
)
def test_a_slip_whose_meaning_is_plain_is_accepted(field, written, meant):
    assert plain(parse(nested(field, written))) == nested(field, meant)


@pytest.mark.parametrize(
    ("field", "value", "remedy"),
    [
        ("interface.dhcp", "maybe", '"maybe": use true or false'),
        ("interface.addresses[0]", "192.0.2.5", "as in 192.0.2.5/24"),
        ("interface.addresses[0]", "192.0.2.5/33", "from 0 to 32"),
        ("interface.addresses[0]", "192.0.2.5/0.0.0.255", "from 0 to 32"),
        ("interface.addresses[0]", "192.0.2.010/24", "IP address and prefix length"),
        ("interface.addresses[0]", "fe80::1%eth0/64", "zone"),
        ("interface.addresses[0]", "0.0.0.0/0", "Unnumbered"),
        ("interface.addresses[0]", None, "null: give an IP address"),
        ("interface.name", "sixteen-bytes-00", "at most 15 bytes; this one has 16"),
        ("interface.name", "é" * 8, "this one has 16"),
        ("interface.name", "à", "0xa0"),
        ("interface.name", 7, "in quotes"),
        *((f"interface.{key}", name, "use") for key in ("name", "vrf.name")
          for name in ("all", "default", ".", "..", "../x", "a b", "n%d", "a:1", "a\0", "\ud800")),
        ("interface.vrf.name", "", "give a name"),
        ("interface.vrf.table", 254, "but not 253, 254 or 255"),
        ("interface.vrf.table", 0, "from 1"),
        ("interface.mtu", 67, "from 68"),
        ("interface.mtu", True, "whole number"),
        ("interface.mtu", 1500.5, "whole number"),
        ("interface.mtu", "", "whole number"),
        ("interface.mtu", float("nan"), "whole number"),
        ("interface.gsoMaxSize", 2**31, "to 2147483647"),
        ("interface.arpIgnore", 4, "0, 1, 2, 3 or 8"),
        ("interface.hardwareAddr", "02:00:00:00:00", "6, 8 or 20 bytes"),
        ("interface.hardwareAddr", "01:00:5e:00:00:01", "unicast"),
        ("interface.macvlan.mode", "passthru", "not offered"),
        ("interface.dhcpDefaultRoute", True, "interface.dhcp"),
        ("interface", [], "use an object"),
        ("routes", {}, "use a list"),
        ("routes[0]", "x", "use an object"),
        ("routes[0].destination", "default", "0.0.0.0/0 or ::/0"),
        ("routes[0].gateway", "", "scope: 253"),
        ("routes[0].gateway", "192.0.2.1/24", "leave out the prefix length"),
        ("routes[0].gateway", "2001:db8::1", "use IPv4"),
        ("routes[0].source", "2001:db8::1", "use IPv4"),
        ("routes[0].scope", 254, "0 (universe) or 253 (link)"),
        ("routes[0].table", -1, "from 0"),
        ("rules[0].priority", 32768, "to 32767"),
        ("rules[0].source", "2001:db8::/32", "use IPv4"),
        ("neighbors[0].hardwareAddr", None, "give a MAC"),
        ("ethtool.features.tso", "sometimes", "true or false"),
        ("ipam.ranges[0].subnet", "224.0.0.0/24", "unicast"),
        ("ipam.ranges[0].rangeStart", "198.51.100.1", "in 192.0.2.0/24"),
        ("ipam.ranges[0].rangeEnd", "192.0.2.9", "or a later address"),
        ("ipam.ranges[0].gateway", "2001:db8::1", "in 192.0.2.0/24"),
        ("ipam.ranges[0].exclude[0]", "198.51.100.0/30", "in 192.0.2.0/24"),
        ("ipam.ranges[0].exclude[0]", "192.0.2.9-192.0.2.1", "the lower first"),
        ("ipam.ranges[0]", {"exclude": "192.0.2.0/24"}, "no address to give out"),
        ("vf.vlan", 4095, "to 4094"),
        ("vf.qos", 3, "vf.vlan"),
        ("vf.driver", "igb_uio", "vfio-pci"),
    ],
)  # fmt: skip
def test_a_bad_value_is_refused_with_its_field_and_the_form_expected(field, value, remedy):
    found = faults(nested(field, value))
    assert list(found) == [field]
    assert found[field].startswith(f"{field} is ")
    assert remedy in found[field]


@pytest.mark.parametrize(
    ("field", "meant"),
    [
        ("interface.adresses", "addresses"),
        ("interface.MTU", "mtu"),
        ("interface.hardware_addr", "hardwareAddr"),
        ("interface.mac", "hardwareAddr"),
        ("neighbours", "neighbors"),
        ("neighbors[0].ipAddress", "destination"),
        ("mtu", "interface.mtu or verify.mtu"),
        ("interface.routes", "routes"),
    ],
)
def test_a_misspelt_or_misplaced_key_is_refused_with_the_right_one(field, meant):
    assert faults(nested(field, 1))[field].endswith(f"did you mean {meant}?")


@pytest.mark.parametrize(
    ("config", "field"),
    [
        ({"interface": {"type": "Macvlan"}, "vf": {"vlan": 7}}, "vf"),
        ({"interface": {"type": "Macvlan", "ipvlan": {}}}, "interface.ipvlan"),
        ({"interface": {"type": "Passthrough", "macvlan": {}}}, "interface.macvlan"),
        ({"interface": {"type": "IPVLAN", "dhcp": True}}, "interface.dhcp"),
        ({"interface": {"ipvlan": {}, "hardwareAddr": "020000000001"}}, "interface.hardwareAddr"),
        ({"interface": {"dhcp": False, "addressing": "DHCP"}}, "interface.dhcp"),
        ({"interface": {"addressing": "Unnumbered", "addresses": "::2/64"}}, "interface.addresses"),
        (nested("ipam.ranges[0]", {}) | {"interface": {"dhcp": True}}, "ipam.ranges"),
        ({"interface": {"vrf": {"name": "blue"}}, "rules": [{"table": 7}]}, "rules"),
        ({"interface": {"name": "blue", "vrf": {"name": "blue"}}}, "interface.vrf.name"),
        ({"vf": {"minTxRate": 2, "maxTxRate": 1}}, "vf.minTxRate"),
    ],
)
def test_fields_that_contradict_each_other_are_refused(config, field):
    assert list(faults(config)) == [field]


def test_all_faults_come_at_once_and_none_twice():
    config = {
        "interface": {"mtu": "big", "nmae": "x", "dhcp": True, "addresses": ["192.0.2.5/24"]},
        "routes": [{"destination": "nowhere"}, {"destination": "::/0", "gateway": "router"}],
    }
    with pytest.raises(ConfigError) as caught:
        parse(config)
    assert sorted(fault.field for fault in caught.value.faults) == [
        "interface.addresses",
        "interface.mtu",
        "interface.nmae",
        "routes[0].destination",
        "routes[0].gateway",
        "routes[1].gateway",
    ]
    assert all(str(fault) in str(caught.value) for fault in caught.value.faults)


def test_zero_values_mean_what_they_do_in_go():
    config = {
        "apiVersion": "dra.net/v1",
        "kind": "NetworkConfig",
        "profile": "",
        "interface": {"name": "", "addresses": None, "mtu": None, "vrf": None},
        "routes": [
            {"destination": "::/0", "gateway": "fe80::1", "source": "", "scope": 0, "table": 0},
            {"destination": "198.51.100.0/24", "gateway": "0.0.0.0"},
        ],
        "rules": [{"source": "", "destination": "", "table": 0}],
        "ethtool": None,
    }
    assert plain(finish(parse(config))) == {
        "routes": [
            {"destination": "::/0", "gateway": "fe80::1"},
            {"destination": "198.51.100.0/24", "scope": 253},
        ],
        "rules": [{"priority": 0, "table": 254}],
    }
    assert parse(None) == parse(decode(b"")) == parse({"interface": None}) == Config()


@pytest.mark.parametrize(
    ("said", "finished"),
    [
        ({"vrf": {"name": "blue"}}, {"vrf": {"name": "blue", "table": 1541}}),
        ({"dhcp": True}, {"dhcp": True, "addressing": "DHCP"}),
        ({"addressing": "DHCP"}, {"dhcp": True, "addressing": "DHCP"}),
        ({"macvlan": {}}, {"type": "Macvlan", "macvlan": {"mode": "bridge"}}),
        ({"type": "IPVLAN"}, {"type": "IPVLAN", "ipvlan": {"mode": "l2", "flag": "bridge"}}),
    ],
)
def test_defaults_are_filled_in(said, finished):
    assert plain(finish(parse({"interface": said}))) == {"interface": finished}


def test_a_repeated_key_is_refused():
    found = faults(b'{"interface": {"mtu": 1500, "mtu": 9000}}')
    assert "repeated" in found["interface.mtu"]


@pytest.mark.parametrize(
    "raw", [b"{", b"\xff{}", b"[" * 100_000, b"9" * 5000, b" " * 2**21, b"[]"], ids=len
)
def test_what_is_no_json_object_is_refused_in_a_short_line(raw):
    assert len(faults(raw)[""]) < 300


def test_a_list_past_its_limit_is_refused_without_reading_its_items():
    assert faults({"routes": [{"destination": "bad"}] * 1025}) == {
        "routes": "routes is a list of 1025: use at most 1024 items"
    }
    assert len(parse({"rules": [{}] * 1024}).rules) == 1024


def test_a_long_or_unprintable_value_or_key_stays_on_one_short_line():
    for line in faults({"profile": "x" * 5000, "a\n\x1b[2J" * 500: "\u2028"}).values():
        assert line.isprintable()
        assert len(line.removesuffix(either(fields_of(Config)))) < 150


def test_a_providers_answer_is_read_as_go_reads_it_but_its_values_are_checked():
    answer = b'{"Interface": {"MTU": 1500, "MTU": 9000, "new": 1}, "future": []}'
    assert plain(parse(decode(answer), ignore_unknown=True)) == {"interface": {"mtu": 9000}}
    with pytest.raises(ConfigError, match=r"interface\.name"):
        parse({"interface": {"name": "../all"}}, ignore_unknown=True)
