"""When the controller may free a lock. Nothing here does I/O or tells the time.

A claim that has gone proves nothing: a pod that was deleted by force, or whose node is cut off,
runs on with its address. Only its node knows, so a lock is its node's own business for as long as
Kubernetes has not been told that the machine is off. That is told by deleting the Node, or by the
out-of-service taint, just as for a StatefulSet's pod or a volume.
"""

import enum
from collections.abc import Sequence
from typing import NamedTuple

from nicbus.config.sections.ipam import ranges_of
from nicbus.kube.claims import Claim
from nicbus.kube.device_classes import DeviceClass
from nicbus.kube.locks import Lock, Replica
from nicbus.kube.nodes import DetailedNode
from nicbus.kube.objects import failing_condition
from nicbus.kube.stateful_sets import StatefulSet
from nicbus.networks.class_faults import fault_of
from nicbus.networks.classes import config_of
from nicbus.networks.interfaces import interfaces_of
from nicbus.networks.usage import is_held, spans_of

OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"


#: @topic What the controller frees
#: These are the values of `cause`. The controller judges each lock again from the API server before
#: it frees it. It leaves a Node that exists its locks, however long the Node has been unreachable.
class Cause(enum.StrEnum):
    #: An address whose claim has gone, or a node's index, once the Node too has been gone for
    #: `--retired-node-grace`. A sticky address goes back to being kept for its replica.
    NODE_DELETED = "node-deleted"
    #: An address whose claim has gone, once the Node is not ready and has the taint
    #: `node.kubernetes.io/out-of-service`.
    NODE_OUT_OF_SERVICE = "node-out-of-service"
    #: A kept address whose StatefulSet is deleted, or scaled below its replica.
    REPLICA_DEPARTED = "replica-departed"
    #: A kept address whose replica runs without it, with all its devices ready.
    REPLICA_MOVED = "replica-moved"
    #: A kept address whose class has been valid for a minute with only other ranges.
    RANGE_REMOVED = "range-removed"


class Sticky(NamedTuple):
    """What decides the fate of an address that is kept for a replica."""

    stateful_set: StatefulSet | None
    device_class: DeviceClass | None
    # Those of the replica's pod, or None unless the replica is known to have a pod.
    claims: Sequence[Claim] | None


def node_of(lock: Lock) -> str:
    """The node that relies on the lock. Empty for one that is kept for a replica."""
    if lock.owner:
        return lock.owner.node
    return lock.node_index.node if lock.node_index else ""


def of_held(lock: Lock, node: DetailedNode | None, claim: Claim | None) -> Cause | None:
    """For an address that a claim holds, or for a node's index."""
    if lock.owner and is_held(lock.owner, claim):
        return None
    if node is None:
        return Cause.NODE_DELETED
    # A node that is out of service may come back, and keeps its index for that.
    if lock.owner and is_out_of_service(node):
        return Cause.NODE_OUT_OF_SERVICE
    return None


def is_out_of_service(node: DetailedNode) -> bool:
    """The taint on a node that is ready was left there by mistake."""
    is_tainted = any(taint.key == OUT_OF_SERVICE for taint in node.spec.taints)
    return is_tainted and failing_condition(node.status.conditions, "Ready") is not None


def of_kept(lock: Lock, replica: Replica, facts: Sticky) -> Cause | None:
    """For a sticky address that no claim holds, and so no pod has."""
    if facts.stateful_set is None or not replica.is_among(facts.stateful_set.ordinals):
        return Cause.REPLICA_DEPARTED
    if facts.claims is not None and _work_without(lock, facts.claims):
        return Cause.REPLICA_MOVED
    if facts.device_class and _has_dropped(facts.device_class, lock):
        return Cause.RANGE_REMOVED
    return None


def _work_without(lock: Lock, claims: Sequence[Claim]) -> bool:
    """A device that is not ready may be on its way to taking the address, or to giving it up."""
    own = f"{lock.address}/"
    return all(
        interface.is_ready and not any(cidr.startswith(own) for cidr in interface.addresses)
        for claim in claims
        for interface in interfaces_of(claim)
    )


def _has_dropped(device_class: DeviceClass, lock: Lock) -> bool:
    """Under a class with no ranges, or one that is not final, the range may be the claim's own."""
    config = config_of(device_class.spec.config)
    if not (sources := ranges_of(config)) or config.final is False:
        return False
    is_given = any(int(lock.address) in span for source in sources for span in spans_of(source))
    return not is_given and not fault_of(device_class)
