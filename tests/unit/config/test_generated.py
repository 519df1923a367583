import copy
import json
from ipaddress import ip_address, ip_network
from pathlib import Path

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from nicbus.config.check import finish
from nicbus.config.faults import ConfigError
from nicbus.config.merge import merge
from nicbus.config.model import Config
from nicbus.config.parse import decode, parse
from nicbus.config.schema import schema
from nicbus.config.sections.ranges import Range
from nicbus.networks.pool import Pool
from tests.support.configs import valid_configs

DOCS = Path(__file__).parents[3] / "docs"
SCHEMA = Draft202012Validator(schema())
SEEDED = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
scalars = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("01af:./-% \n", max_size=9)
)
junk = st.recursive(
    scalars | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=3,
)


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


@SEEDED
@given(valid_configs())
def test_a_valid_config_fits_the_schema_and_survives_the_bus_and_a_second_reading(written):
    SCHEMA.validate(written)
    config = finish(parse(written))
    encoded = msgspec.json.encode(config)
    assert msgspec.json.decode(encoded, type=Config) == config
    assert finish(parse(decode(encoded))) == config
    assert merge(Config(), config, Config()) == config
    assert finish(merge(config, config)) == config


@SEEDED
@given(valid_configs())
def test_quoting_and_padding_every_value_changes_nothing(written):
    sloppy = copy.deepcopy(written)
    for holder, key in places(sloppy):
        if not isinstance(holder[key], dict | list):
            holder[key] = f" {holder[key]} "
    assert parse(sloppy) == parse(written)
    SCHEMA.validate(sloppy)


@settings(SEEDED, max_examples=300)
@given(valid_configs(), st.data())
def test_a_damaged_config_is_refused_readably_or_is_still_sound(written, data):
    written = copy.deepcopy(written)
    for holder, key in data.draw(st.lists(st.sampled_from(list(places(written))), max_size=3)):
        holder[key] = data.draw(junk)
    try:
        config, lines = finish(parse(written)), []
    except ConfigError as error:
        config, lines = None, [str(fault) for fault in error.faults]
    assert all(line.isprintable() and len(line) < 500 for line in lines)
    assert lines or finish(parse(decode(msgspec.json.encode(config)))) == config


@SEEDED
@given(st.integers(26, 32), st.lists(st.integers(0, 70), min_size=6, max_size=6))
def test_a_pool_holds_exactly_the_addresses_that_its_range_allows(length, numbers):
    start, end, gateway, single, low, extra = (ip_address("192.0.2.0") + n for n in numbers)
    high = low + int(extra) % 9
    source = Range(
        subnet=f"192.0.2.0/{length}",
        range_start=str(start),
        range_end=str(end),
        gateway=str(gateway),
        exclude=(str(single), f"{low}-{high}", "192.0.2.40/30"),
    )
    hosts = list(ip_network(source.subnet).hosts())
    expected = [
        host
        for host in hosts
        if start <= host <= end
        and host not in (gateway, single, *ip_network("192.0.2.40/30"))
        and not low <= host <= high
    ]
    pool = Pool(source)
    assert [pool[index] for index in range(pool.size)] == expected
    assert [host for host in hosts if host in pool] == expected


def test_an_ipv6_pool_is_counted_not_listed():
    pool = Pool(Range(subnet="2001:db8::/64", gateway="2001:db8::1"))
    assert (pool.size, str(pool[0])) == (2**64 - 2, "2001:db8::2")


@pytest.mark.parametrize(
    "config",
    [
        {"interface": {"mut": 1500}},
        {"interface": {"mtu": 67}},
        {"interface": {"dhcp": "maybe"}},
        {"interface": {"addresses": ["192.0.2.5"]}},
        {"interface": {"macvlan": {"mode": "passthru"}}},
        {"routes": [{"scope": 253}]},
        {"rules": [{}] * 1025},
    ],
)
def test_the_schema_refuses_a_bad_field(config):
    assert not SCHEMA.is_valid(config)


def test_the_published_schema_is_the_one_that_the_structs_give():
    Draft202012Validator.check_schema(schema())
    published = json.loads((DOCS / "config.schema.json").read_text())
    assert published == schema(), "run `make reference`"
