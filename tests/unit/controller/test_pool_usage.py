"""How full each range is."""

from ipaddress import ip_network

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nicbus.config.sections import ranges
from nicbus.kube.claims import Claim
from nicbus.kube.device_classes import DeviceClass
from nicbus.kube.locks import IPAddress
from nicbus.networks.class_faults import fault_of
from nicbus.networks.classes import config_of
from nicbus.networks.pool import Pool
from nicbus.networks.usage import Usage
from tests.support import device_class
from tests.support.invented import (
    as_shape,
    claim_manifest,
    claim_status,
    lock_manifest,
    pooled_class,
)

SMALL = "192.0.2.0/30"


def claim(name, class_name, node="node1", **status):
    return as_shape(
        claim_manifest(name, class_name), Claim, status=claim_status(node, name, **status)
    )


def lock(cidr, holder, class_name, **more):
    held = holder and {"namespace": "team", "name": holder, "uid": holder}
    manifest = lock_manifest(cidr, held, "node1", class_name=class_name, **more)
    return as_shape(manifest, IPAddress).as_lock()


def usage(classes, locks=(), claims=()):
    return Usage([as_shape(manifest, DeviceClass) for manifest in classes], locks, claims)


def rows(counted):
    return {
        (use.network, use.name): (use.size, len(use.used), len(use.kept), len(use.orphaned))
        for use in counted.ranges
    }


def test_an_address_is_used_kept_or_orphaned():
    locks = [
        lock("192.0.2.1/24", "runs", "lan"),
        lock("192.0.2.2/24", None, "lan", replica="team/web-0"),
        lock("192.0.2.3/24", "deleted", "lan"),
        lock("192.0.2.4/24", "moved", "lan"),
    ]
    claims = [claim("runs", "lan"), claim("moved", "lan", node="node2")]
    counted = usage([pooled_class("lan", "192.0.2.0/24")], locks, claims)
    assert rows(counted) == {("lan", "192.0.2.1-192.0.2.254"): (254, 1, 1, 2)}
    assert counted.ranges[0].free == 250


def test_classes_share_a_subnet_unless_they_name_networks():
    classes = [pooled_class(name, SMALL) for name in ("a", "b")]
    classes += [pooled_class(name, SMALL, network="own") for name in ("c", "d")]
    counted = usage(classes, [lock("192.0.2.1/30", "x", "a"), lock("192.0.2.2/30", "y", "b")])
    assert {use.network: (use.free, use.classes) for use in counted.ranges} == {
        "a": (0, ["a"]),
        "b": (0, ["b"]),
        "own": (2, ["c", "d"]),
    }
    assert [pool.device_class for pool in counted.full_pools] == ["a", "b"]


def test_addresses_from_before_a_network_was_named_still_fill_it():
    counted = usage([pooled_class("a", SMALL, network="own")], [lock("192.0.2.1/30", "x", "a")])
    assert [(use.network, use.free) for use in counted.ranges] == [("own", 1)]


def test_addresses_of_a_range_that_has_gone_are_counted_by_their_subnet():
    counted = usage(
        [pooled_class("a", SMALL)], [lock("198.51.100.9/24", "x", "a")], [claim("x", "a")]
    )
    assert rows(counted)["a", "198.51.100.0/24"] == (None, 1, 0, 0)


def test_a_network_whose_class_was_deleted_is_shown_while_it_has_addresses():
    left = lock("192.0.2.1/30", "x", "deleted", space="old")
    counted = usage([pooled_class("a", SMALL, network="new")], [left], [claim("x", "deleted")])
    assert rows(counted)["old", SMALL] == (None, 1, 0, 0)


def test_a_pool_of_several_ranges_is_full_only_when_all_are():
    both = pooled_class("a", *({"subnet": f"192.0.2.{n}/32", "pool": "p"} for n in (1, 2)))
    first, second = (lock(f"192.0.2.{n}/32", f"c{n}", "a") for n in (1, 2))
    assert usage([both], [first]).full_pools == []
    (pool,) = usage([both], [first, second]).full_pools
    assert str(pool) == "192.0.2.1-192.0.2.1 and 192.0.2.2-192.0.2.2"


@pytest.mark.parametrize(
    ("reason", "fault", "waits_for"),
    [
        ("PoolFull", "10.0.3.1-10.0.3.2 of 10.0.3.0/30", {"10.0.0.0/16": True}),
        ("PoolFull", "2001:db8::1-2001:db8::f of 2001:db8::/124", {"2001:db8::/124": False}),
        ("PoolFull", "2001:db8::1-2001:db8::2 of 2001:db8::/124, widened since", {}),
        ("NoNodeBlock", "in any words", {"10.0.0.0/16": False}),
        ("ClaimPrepareFailed", "the DHCP server's 10.0.3.0/30 is exhausted", {}),
    ],
)
def test_a_pod_waits_for_the_range_or_the_block_that_its_node_names(reason, fault, waits_for):
    rail = {"subnet": "10.0.0.0/16", "perNodePrefix": 30}
    classes = [pooled_class(name, rail, "2001:db8::/124") for name in ("a", "b")]
    counted = usage(classes, [], [claim("pod", "a", reason=reason, fault=fault)])
    full = [use for use in counted.ranges if use.is_full]
    assert {str(use.subnet): use.is_full_on_a_node for use in full} == waits_for
    assert all((use.network, use.waiting) == ("a", {"team/pod"}) for use in full)


@given(
    st.integers(26, 32),
    st.none() | st.just(1),
    st.lists(st.lists(st.integers(0, 255), min_size=2, max_size=2).map(sorted), max_size=3),
)
def test_the_size_of_a_range_of_blocks_is_that_of_all_the_blocks(length, gateway, holes):
    source = {"subnet": "192.0.2.0/24", "perNodePrefix": length}
    source["exclude"] = [f"192.0.2.{low}-192.0.2.{high}" for low, high in holes]
    manifest = pooled_class("a", source | ({"gatewayIndex": 1} if gateway and length < 31 else {}))
    (parsed,) = config_of(as_shape(manifest, DeviceClass).spec.config).ipam.ranges
    blocks = ip_network(parsed.subnet).subnets(new_prefix=length)
    expected = sum(Pool(ranges.within(parsed, block)).size for block in blocks)
    assert usage([manifest]).ranges[0].size == expected


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"interface": {"mtu": "big"}}, "interface.mtu"),
        ({"ipam": {"ranges": [{"subnet": SMALL, "rangeEnd": "10.0.0.1"}]}}, "rangeEnd"),
        ({"ipam": {"ranges": [{"subnet": SMALL, "perNodePrefix": 8}]}}, "perNodePrefix"),
        ({"ipam": {"ranges": [{"subnet": "nonsense"}]}}, "subnet"),
    ],
)
def test_an_invalid_class_is_named_and_has_no_range(config, words):
    manifest = device_class("a", config)
    assert words in fault_of(as_shape(manifest, DeviceClass))
    assert usage([manifest]).ranges == []


def test_a_class_may_leave_a_field_to_its_claims_and_another_drivers_is_not_judged():
    for manifest in (
        device_class("a", {"interface": {"type": "VLAN"}}),
        device_class("b", {"anything": 1}, driver="example.com"),
    ):
        assert fault_of(as_shape(manifest, DeviceClass)) == ""
