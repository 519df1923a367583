"""The fields for several rails: what is accepted, and what each refusal says."""

import subprocess

import pytest
import yaml

from nicbus.config.check import finish
from nicbus.config.faults import ConfigError
from nicbus.config.parse import parse
from nicbus.config.select import Entry, for_request
from tests.support import NICBUS, opaque, request

SUBNET = {"subnet": "192.0.2.0/24"}
VERIFY = {"verify": {"gateway": True, "mtu": True, "minSpeed": "200G"}}


def pool(**fields):
    return {"ipam": {"ranges": [fields]}}


@pytest.mark.parametrize(
    ("said", "mbps"),
    [
        ("200G", 200_000),
        ("2.5 Gb/s", 2500),
        ("100GbE", 100_000),
        (25000, 25000),
        ("1.6T", 1_600_000),
    ],
)
def test_a_speed_is_read_as_people_write_it(said, mbps):
    assert parse({"verify": {"minSpeed": said}}).verify.min_speed == mbps


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (
            {"interface": {"name": "rail{idx}"}},
            "{idx} means nothing here: use {index} or {request}",
        ),
        ({"interface": {"name": "rail{index"}}, "use a name of up to 15 letters"),
        ({"env": {"A": "{rdmaDevice}"}}, "{rdmaDevices}"),
        ({"env": {"A=B": "c"}}, "a variable's name"),
        ({"env": {"NCCL_IB_TC": 106}}, "in quotes"),
        ({"env": {"NICBUS_ATTACHED": "no"}}, "nicbus sets this variable itself"),
        ({"verify": {"minSpeed": "25GB"}}, "as in 200G"),
        ({"verify": {"mtu": True}, "interface": {"addressing": "Unnumbered"}}, "needs an address"),
        ({"rdma": {"tos": 256}}, "from 0 to 255"),
        ({"rdma": {"tos": 0}, "interface": {"type": "Macvlan"}}, "others use this link's RDMA"),
        ({"sourceRouting": True, "interface": {"vrf": {"name": "blue"}}}, "does the same"),
        (pool(**SUBNET, when="node.nme == 'a'"), "undeclared reference"),
        (pool(**SUBNET, when="node.name"), "it gives string, not true or false"),
        (pool(**SUBNET, perNodePrefix=16), "from 24 to 32"),
        (pool(**SUBNET, perNodePrefix=30, gatewayIndex=0), "use 1 to 2 in a /30"),
        (pool(**SUBNET, perNodePrefix=31, gatewayIndex=2), "use 0 to 1 in a /31"),
        (pool(**SUBNET, perNodePrefix=32, gatewayIndex=0), "leaves no address"),
        (pool(**SUBNET, perNodePrefix=28, gateway="192.0.2.1"), "use gatewayIndex"),
        (pool(fromLink=True, perNodePrefix=28), "fromLink gives each node its own subnet"),
        (pool(fromLink=True, rangeStart="192.0.2.9"), "each node has its own subnet"),
        (pool(fromLink=False), "subnet is missing"),
        (pool(fromLink=None), "subnet is missing"),
        (pool(gatewayIndex=1), "subnet is missing"),
    ],
)
def test_a_refusal_has_its_remedy(config, words):
    with pytest.raises(ConfigError) as refusal:
        finish(parse(config))
    assert words in str(refusal.value)


@pytest.mark.parametrize(
    ("of_claim", "checks"),
    [
        ({"env": {"A": "b"}, "interface": {"name": "x"}}, ("gateway", "mtu", "minSpeed")),
        ({"interface": {"mtu": 65000}}, ("gateway", "minSpeed")),
        ({"interface": {"addresses": ["192.0.2.5/24"]}}, ("minSpeed",)),
        ({"verify": {"minSpeed": "9T", "mtu": False}}, ("gateway",)),
    ],
)
def test_a_claim_cannot_have_a_device_tainted_by_its_own_choices(of_claim, checks):
    entries = [Entry("FromClass", (), VERIFY | {"final": False}), Entry("FromClaim", (), of_claim)]
    assert for_request(entries, "nic").class_checks == checks


MAC = {"interface": {"hardwareAddr": "02:00:5e:00:53:01"}}
EIGHT, TWO = [request(None, count=8)], [request(None, "a"), request(None, "b")]


@pytest.mark.parametrize(
    ("requests", "configs", "words"),
    [
        (EIGHT, [opaque({"interface": {"name": "rail{index}"}})], "0 errors"),
        (EIGHT, [opaque({"interface": {"name": "rail0"}})], "as in rail{index}"),
        (EIGHT, [opaque({"interface": {"addresses": "192.0.2.5/24"}})], "use ipam.ranges or DHCP"),
        (EIGHT, [opaque(MAC)], "several devices would have this MAC"),
        (TWO, [opaque(MAC)], "several devices would have this MAC"),
        (TWO, [opaque(MAC, "a"), opaque(MAC, "b")], "0 errors"),
        (
            TWO,
            [opaque({"interface": {"name": "r{index}"}})],
            "would both have r0, so put {request}",
        ),
        (
            [request(None, "storage-network")],
            [opaque({"interface": {"name": "{request}{index}"}})],
            "that makes storage-network0, so use a name of at most 15 bytes",
        ),
    ],
)
def test_validate_knows_how_many_devices_a_config_is_for(requests, configs, words):
    claim = {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaim",
        "metadata": {"name": "rails"},
        "spec": {"devices": {"requests": requests, "config": configs}},
    }
    done = subprocess.run(
        [*NICBUS, "validate", "-"], input=yaml.dump(claim), capture_output=True, text=True
    )
    assert words in done.stdout + done.stderr
    assert done.returncode == (words != "0 errors")
