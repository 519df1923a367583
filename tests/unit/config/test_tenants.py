import json

import pytest

from nicbus.config import parse, select
from nicbus.config.faults import ConfigError
from nicbus.config.tenants import Limits

POOL = {"ipam": {"ranges": [{"subnet": "192.0.2.0/24"}]}}
ROUTE = {"destination": "198.51.100.0/24", "gateway": "192.0.2.1"}


def chosen(of_class, of_claim, fields=(), reserved=()):
    entries = [
        select.Entry(source, (), parse.decode(json.dumps(said).encode()))
        for source, said in (("FromClass", of_class), ("FromClaim", of_claim))
    ]
    return select.for_request(entries, "nic", Limits.of(fields, reserved)).config


@pytest.mark.parametrize(
    ("of_class", "of_claim", "field"),
    [
        ({"interface": {"mtu": 1400}}, {"interface": {"mtu": 9000}}, "interface.mtu"),
        ({"routes": [ROUTE]}, {"routes": [ROUTE | {"gateway": "192.0.2.9"}]}, "routes"),
        (POOL, {"interface": {"addresses": ["192.0.2.1/24"]}}, "addresses|ipam"),
        (POOL, {"ipam": {"ranges": [{"subnet": "203.0.113.0/24"}]}}, "ipam"),
        (
            {"interface": {"forwarding": False}},
            {"interface": {"sysctls": {"net.ipv4.conf.IFNAME.forwarding": "1"}}},
            "forwarding",
        ),
    ],
)
def test_a_claim_cannot_override_a_final_config(of_class, of_claim, field):
    with pytest.raises(ConfigError, match=field):
        chosen(of_class | {"final": True}, of_claim)


def test_a_claim_may_say_what_a_final_config_does_not_or_says_too():
    final = {"final": True, "interface": {"mtu": 1400}}
    interface = chosen(final, {"interface": {"mtu": 1400, "name": "net1"}}).interface
    assert (interface.mtu, interface.name) == (1400, "net1")


def test_claim_fields_name_a_field_or_a_whole_section():
    said = {"interface": {"name": "net1", "mtu": 1400}}
    assert chosen({}, said, ["interface"]).interface.mtu == 1400
    assert chosen(said, {}, ["none"]).interface.mtu == 1400
    with pytest.raises(ConfigError, match=r"interface\.mtu .* is 1400: .*--claim-fields"):
        chosen({}, said, ["interface.name"])
    with pytest.raises(ValueError, match=r"interface\.nmae"):
        Limits.of(["interface.nmae"], [])


def test_only_a_class_may_name_a_reserved_address():
    said = {"interface": {"addresses": ["2001:db8::1/64"]}}
    assert chosen(said, {}, reserved=["2001:db8::/120"]).interface.addresses
    with pytest.raises(ConfigError, match="--reserved-subnets has 2001:db8::/120"):
        chosen({}, said, reserved=["2001:db8::/120"])
