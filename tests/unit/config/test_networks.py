"""What `validate` knows of networks, namespaces and pools of several subnets."""

import json

import pytest

from nicbus.config.parse import parse
from nicbus_lab.workloads import device_class, opaque, request
from tests.unit.config.test_validate import validate  # noqa: F401

# ruff: noqa: F811 (the fixture)
FIRST = {"subnet": "192.0.2.0/24", "gateway": "192.0.2.1", "pool": "v4"}
SECOND = {"subnet": "198.51.100.0/24", "gateway": "198.51.100.1", "pool": "v4"}
SIX = {"subnet": "2001:db8::/64"}


def ranges(*sources, **more):
    return {"ipam": {"ranges": sources, **more}}


def a_class(name, config, link=""):
    manifest = device_class(name, config) | {"apiVersion": "resource.k8s.io/v1"}
    if link:
        manifest["spec"]["selectors"] = request(link)["exactly"]["selectors"]
    return json.dumps(manifest)


def a_claim(class_name, config=None, namespace="team-a"):
    devices = {"requests": [request(None, class_name=class_name)]}
    devices["config"] = [opaque(config)] if config else []
    metadata = {"name": "data", "namespace": namespace}
    kind = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim"}
    return json.dumps(kind | {"metadata": metadata, "spec": {"devices": devices}})


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"network": "Storage_A"}, "lower-case letters, digits, '-' and '.'"),
        ({"network": "a" * 64}, "up to 63"),
        ({"networkName": "a"}, "did you mean network?"),
        ({"namespaces": ["team-*"]}, "namespaces[0]"),
        (ranges(SIX, perNamespace=0), "from 1 to"),
        (ranges(FIRST, SECOND, SIX, perNamespace=1), "use 2 or more, as each pod takes 2"),
        (ranges(FIRST, SIX | {"pool": "v4", "gateway": "fe80::1"}), "the other IP family"),
        (ranges(FIRST, SECOND | {"gateway": None}), "ipam.ranges[1].gateway is missing"),
        (ranges(FIRST, SECOND) | {"defaultRoute": ["192.0.2.9"]}, "pool v4 has several subnets"),
    ],
)
def test_a_classs_fault_is_named(validate, config, words):
    code, lines = validate(a_class("storage", config))
    assert (code, words in lines[0]) == (1, True), lines


@pytest.mark.parametrize(
    "config", [{"network": "red"}, {"namespaces": []}, {"ipam": {"perNamespace": 9}}]
)
def test_neither_a_claim_nor_a_provider_can_say_what_is_a_classs(validate, config):
    code, lines = validate(a_class("open", {"final": False}), a_claim("open", config))
    assert (code, "it is for a DeviceClass's config" in lines[0]) == (1, True)
    assert parse(config, ignore_unknown=True) in (parse({}), parse({"ipam": {}}))


@pytest.mark.parametrize(
    ("allowed", "namespace", "code"),
    [(["team-a"], "team-a", 0), (["team-a"], "team-b", 1), ([], "team-a", 1), (["team-a"], "", 0)],
)
def test_a_class_is_only_for_its_namespaces(validate, allowed, namespace, code):
    files = a_class("storage", {"namespaces": allowed}), a_claim("storage", namespace=namespace)
    result, lines = validate(*files)
    assert (result, "DeviceClass storage is not for" in lines[0]) == (code, bool(code))


def test_a_claim_asks_for_one_address_of_a_pool(validate):
    pool = a_class("storage", ranges(FIRST, SECOND, allowRequests=True))
    asked = ["198.51.100.9/24", "192.0.2.9/24"]
    assert validate(pool, a_claim("storage", {"interface": {"addresses": asked[:1]}}))[0] == 0
    code, lines = validate(pool, a_claim("storage", {"interface": {"addresses": asked}}))
    assert (code, "at most one address" in lines[0]) == (1, True)


def test_a_named_networks_subnet_is_free_for_other_networks(validate):
    red, own_range = a_class("red", ranges(SIX) | {"network": "red"}), ranges(SIX)
    assert validate(red, a_class("blue", {"network": "blue"}), a_claim("blue", own_range))[0] == 0
    assert validate(red, a_class("more", {"network": "red"}), a_claim("more", own_range))[0] == 1


@pytest.mark.parametrize(
    ("network", "link", "warns"), [(None, "a", True), ("red", "a", False), ("blue", "b", False)]
)
def test_naming_only_one_class_of_a_network_is_a_warning(validate, network, link, warns):
    first = a_class("first", ranges(SIX) | {"network": "red"}, "a")
    second = a_class("second", ranges(SIX) | {"network": network}, link)
    code, lines = validate(first, second)
    assert (code, "give it and DeviceClass first one network" in lines[0]) == (0, warns)
