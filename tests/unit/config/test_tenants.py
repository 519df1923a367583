import json

import pytest

from nicbus.config import parse, select
from nicbus.config.faults import ConfigError
from nicbus.config.tenants import Limits


def chosen(of_class, of_claim, fields=(), reserved=()):
    entries = [
        select.Entry(source, (), parse.decode(json.dumps(said).encode()))
        for source, said in (("FromClass", of_class), ("FromClaim", of_claim))
    ]
    return select.for_request(entries, "nic", Limits.of(fields, reserved)).config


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
