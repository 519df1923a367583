"""When the controller may free a lock."""

import pytest

from nicbus.kube.claims import Claim
from nicbus.kube.device_classes import DeviceClass
from nicbus.kube.locks import IPAddress
from nicbus.kube.nodes import DetailedNode
from nicbus.kube.stateful_sets import StatefulSet
from nicbus_controller.pools import rules
from nicbus_controller.pools.rules import Cause, Sticky
from tests.support import device_class
from tests.support.invented import (
    as_shape,
    claim_manifest,
    claim_status,
    index_manifest,
    lock_manifest,
    pooled_class,
)

CIDR = "192.0.2.7/24"
HOLDER = {"namespace": "team", "name": "data", "uid": "data"}
HELD = as_shape(lock_manifest(CIDR, HOLDER, "node1"), IPAddress).as_lock()
KEPT = as_shape(lock_manifest(CIDR, None, "node1", replica="team/web-1"), IPAddress).as_lock()
INDEX = as_shape(index_manifest("node1", 3), IPAddress).as_lock()


def node(ready, *taints):
    return as_shape(
        {"metadata": {"name": "node1"}},
        DetailedNode,
        spec={"taints": [{"key": key, "effect": "NoExecute"} for key in taints]},
        status={"conditions": [{"type": "Ready", "status": ready}]},
    )


def claim(*cidrs, name="data", on="node1", fault=""):
    status = claim_status(on, "web-1", *cidrs, fault=fault)
    return as_shape(claim_manifest(name, "lan"), Claim, status=status)


@pytest.mark.parametrize(
    ("lock", "its_node", "its_claim", "cause"),
    [
        (HELD, node("True"), None, None),
        (HELD, node("Unknown", "node.kubernetes.io/unreachable"), None, None),
        (HELD, node("Unknown"), claim(on="node2"), None),
        (HELD, node("True", rules.OUT_OF_SERVICE), None, None),
        (HELD, node("Unknown", rules.OUT_OF_SERVICE), claim(), None),
        (HELD, None, claim(), None),
        (INDEX, node("Unknown", rules.OUT_OF_SERVICE), None, None),
        (HELD, node("Unknown", rules.OUT_OF_SERVICE), None, Cause.NODE_OUT_OF_SERVICE),
        (HELD, None, None, Cause.NODE_DELETED),
        (HELD, None, claim(on="node2"), Cause.NODE_DELETED),
        (HELD, None, claim(name="its-namesake"), Cause.NODE_DELETED),
        (INDEX, None, None, Cause.NODE_DELETED),
    ],
)
def test_a_held_lock_goes_only_with_its_claim_gone_and_its_machine_declared_off(
    lock, its_node, its_claim, cause
):
    assert rules.of_held(lock, its_node, its_claim) == cause


def judge(spec, manifest=None, claims=None):
    owner = spec and as_shape({"metadata": {"name": "web"}}, StatefulSet, spec=spec)
    facts = Sticky(owner, manifest and as_shape(manifest, DeviceClass), claims)
    return rules.of_kept(KEPT, KEPT.replica, facts)


def test_a_kept_address_goes_with_its_replica():
    assert judge({"replicas": 2}) is None
    for spec in (None, {"replicas": 1}, {"replicas": 2, "ordinals": {"start": 2}}):
        assert judge(spec) == Cause.REPLICA_DEPARTED


@pytest.mark.parametrize(
    ("claims", "cause"),
    [
        ([claim("198.51.100.7/24")], Cause.REPLICA_MOVED),
        ([claim("192.0.2.70/24")], Cause.REPLICA_MOVED),
        ([], Cause.REPLICA_MOVED),
        ([claim(CIDR)], None),
        ([claim("198.51.100.7/24"), claim(fault="no carrier")], None),
    ],
)
def test_a_kept_address_goes_once_its_replica_works_without_it(claims, cause):
    assert judge({"replicas": 2}, claims=claims) == cause


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        (pooled_class("lan", "198.51.100.0/24"), Cause.RANGE_REMOVED),
        (
            pooled_class("lan", {"subnet": "192.0.2.0/24", "exclude": ["192.0.2.7"]}),
            Cause.RANGE_REMOVED,
        ),
        (pooled_class("lan", "192.0.2.0/23"), None),
        (pooled_class("lan", "198.51.100.0/24", final=False), None),
        (pooled_class("lan", "198.51.100.0/24", "192.0.2.0/240"), None),
        (device_class("lan"), None),
    ],
)
def test_a_kept_address_goes_with_its_range_but_not_for_a_typo_or_a_claims_own(manifest, cause):
    assert judge({"replicas": 2}, manifest) == cause
