"""Nodes. `Node` has the addresses, and `DetailedNode` also what the scheduler weighs."""

import msgspec

from nicbus import DRIVER
from nicbus.kube.objects import Condition, Fields, LabelledMeta, Object, Taint

#: @label dra.net/leaf-group (Node): The same for nodes whose rails go to the same switches. The
#: rails are the node's RDMA devices or, if it has none, all its devices. The label changes once
#: every rail has been heard on its new switch, or after 45 s. A label that you set yourself is left
#: alone.
LEAF_GROUP = f"{DRIVER}/leaf-group"


class NodeSpec(Fields, kw_only=True):
    pod_cidrs: tuple[str, ...] = msgspec.field(default=(), name="podCIDRs")


class NodeAddress(Fields, kw_only=True):
    type: str
    address: str


class NodeStatus(Fields, kw_only=True):
    addresses: tuple[NodeAddress, ...] = ()


class Node(Object, kw_only=True):
    spec: NodeSpec = msgspec.field(default_factory=NodeSpec)
    status: NodeStatus = msgspec.field(default_factory=NodeStatus)

    def addresses(self, *types: str) -> list[str]:
        return [entry.address for entry in self.status.addresses if entry.type in types]


class DetailedNodeSpec(NodeSpec, kw_only=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class DetailedNodeStatus(NodeStatus, kw_only=True):
    conditions: tuple[Condition, ...] = ()


class DetailedNode(Node, kw_only=True):
    metadata: LabelledMeta
    spec: DetailedNodeSpec = msgspec.field(default_factory=DetailedNodeSpec)
    status: DetailedNodeStatus = msgspec.field(default_factory=DetailedNodeStatus)
