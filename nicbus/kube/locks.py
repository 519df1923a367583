"""IPAddress objects as locks: their shape, their labels, and whom each one is held for.

Only one create of a name can succeed. A lock is held for a claim, for a StatefulSet's replica (a
sticky lock), or for a node (its index). It is in an address space: that of a named network, or the
one that all other networks share, whose name here is "".
"""

import contextlib
import hashlib
from ipaddress import IPv6Address, ip_address, ip_network
from typing import NamedTuple

from nicbus import DRIVER
from nicbus.bus.messages import Ref
from nicbus.config.addresses import Address
from nicbus.kube.names import is_dns_label, is_dns_subdomain
from nicbus.kube.objects import AnnotatedObject, Fields, FullMeta, LabelledMeta

# Labels.
MANAGED_BY = "ipaddress.kubernetes.io/managed-by"
FAMILY = "ipaddress.kubernetes.io/ip-family"
#: @label dra.net/network (Lock): Its network, if that has a name.
NETWORK = f"{DRIVER}/network"
#: @label dra.net/claim-uid (Lock): The claim that has the address. A sticky lock has it only while
#: its replica runs.
CLAIM_UID = f"{DRIVER}/claim-uid"
#: @label dra.net/subnet (Lock): Its subnet, with `_` for `/` and `-` for `:`.
SUBNET = f"{DRIVER}/subnet"
#: @label dra.net/sticky (Lock): The key of the replica that keeps the address.
STICKY = f"{DRIVER}/sticky"
#: @label dra.net/kept-by (Lock): A digest of the node that took a sticky lock from its claim.
KEPT_BY = f"{DRIVER}/kept-by"
#: @label dra.net/node-index (Node): Chooses the node's block of a `perNodePrefix` range. Without
#: it, a node takes the lowest free index and keeps it. Of two nodes with one index, the second is
#: refused. Change it only while the node has no such pod. An index's own lock has this label too.
NODE_INDEX = f"{DRIVER}/node-index"
#: @label dra.net/reclaim (Lock): Another node is about to take it. The chart's policy allows that
#: only if the holder is not ready or has gone.
# Asks the chart's admission policy to look at the node that holds the lock. That costs the API
# server a pass over all Nodes, so a node's own locks go without.
RECLAIM = f"{DRIVER}/reclaim"
#: @label dra.net/address (Lock): The address. An IPv6 address is written in full, with `-` for `:`.
# A lock of release 0.1 lacks the next four until its node, or its replica's next pod, adds them.
ADDRESS = f"{DRIVER}/address"
#: @label dra.net/held-on (Lock): A digest of the node that relies on it.
HELD_ON = f"{DRIVER}/held-on"
#: @label dra.net/tenant (Lock): A digest of the class and the namespace.
TENANT = f"{DRIVER}/tenant"
#: @label dra.net/replica (Lock): A digest of a sticky lock's namespace and pod.
REPLICA = f"{DRIVER}/replica"

#: @annotation dra.net/node (Lock): The holder's node.
# Annotations, as these can be longer than a label.
NODE = f"{DRIVER}/node"
#: @annotation dra.net/slot (Lock): Which of the claim's devices and ranges it is for.
SLOT = f"{DRIVER}/slot"
#: @annotation dra.net/class (Lock): The class that gave the address.
CLASS = f"{DRIVER}/class"
#: @annotation dra.net/claim (Lock): The claim's name. Only a sticky lock has it, as its parent is
#: its pod.
CLAIM_NAME = f"{DRIVER}/claim"
#: @annotation dra.net/mac (Lock): The MAC that a replica keeps.
MAC = f"{DRIVER}/mac"
#: @annotation dra.net/reused (Lock): An earlier claim of the replica has had the address.
REUSED = f"{DRIVER}/reused"

# Label selectors.
OUR_LOCKS = f"{MANAGED_BY}={DRIVER}"
ADDRESS_LOCKS = f"{OUR_LOCKS},!{NODE_INDEX}"
UNLABELLED_LOCKS = f"{OUR_LOCKS},!{ADDRESS}"  # Those of release 0.1.
INDEX_LOCKS = f"{NODE_INDEX},{OUR_LOCKS}"

# An IPAddress's name must be an address. Locks that can't have their own are named from the
# discard prefix 100::/64 (RFC 6666), which no host has: index N is its Nth address, and its upper
# half is for the hashes of named networks' locks.
_DISCARD = IPv6Address("100::")
_FIRST_HASHED = _DISCARD + (1 << 63)


def digest(text: str) -> str:
    """A hash that fits in a label's value."""
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def lock_name(space: str, address: Address) -> str:
    """The name of the IPAddress that locks this address in this space."""
    if not space:
        return str(address)
    return str(_FIRST_HASHED + (int(digest(f"{space} {address}")[:16], 16) >> 1))


def subnet_label(subnet: str) -> str:
    """A label's value can hold neither `:` nor `/`, and can't start with `-`."""
    return subnet.replace(":", "-").replace("/", "_").lstrip("-")


def address_label(address: Address) -> str:
    """In full, as a label's value can't end with `-`."""
    return address.exploded.replace(":", "-")


def tenant_label(device_class: str, namespace: str) -> str:
    return digest(f"{device_class} {namespace}")


def in_space(space: str) -> str:
    """A label selector."""
    return f"{NETWORK}={space}" if space else f"!{NETWORK}"


def node_index_of(metadata: LabelledMeta) -> int | None:
    """The number in the index label of a Node or a lock. None if it is absent or no number."""
    text = metadata.labels.get(NODE_INDEX, "")
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 10 else None


class Owner(NamedTuple):
    """One use of an address by a claim. A claim outlives its node, so the node is part of it."""

    claim: Ref
    slot: str
    node: str


class Replica(NamedTuple):
    """A StatefulSet's replica, which outlives its pods and claims and so can keep an address."""

    namespace: str
    pod: str
    key: str = ""  # Tells the replica's addresses apart.

    def __str__(self) -> str:
        return f"{self.namespace}/{self.pod}"

    def part(self, name: str) -> "Replica":
        """The same replica, with its key narrowed to one of its devices or ranges."""
        return self._replace(key=digest(f"{self} {self.key} {name}"))

    @property
    def stateful_set(self) -> str:
        return self.pod.rpartition("-")[0] or self.pod

    def is_among(self, ordinals: range) -> bool:
        """Whether a StatefulSet with these ordinals is to have this replica."""
        ordinal = self.pod.rpartition("-")[2]
        return ordinal.isdecimal() and int(ordinal) in ordinals


class NodeIndex(NamedTuple):
    node: str
    number: int

    @property
    def address(self) -> IPv6Address:
        return _DISCARD + self.number


class Lock(NamedTuple):
    """What an IPAddress means to nicbus. A Service's has no owner, replica or index."""

    name: str  # The object's.
    address: Address
    uid: str
    version: str
    space: str = ""
    subnet_label: str = ""
    device_class: str = ""  # Empty on a lock of release 0.1.
    owner: Owner | None = None  # None on a sticky lock while its replica does not run.
    replica: Replica | None = None
    is_reused: bool = False  # An earlier claim of the replica has had the address.
    mac: str = ""  # The replica's.
    node_index: NodeIndex | None = None
    is_labelled: bool = False  # The node that relies on it can find it by its label.

    @property
    def holder(self) -> str:
        if self.owner:
            return f"claim {self.owner.claim} on node {self.owner.node}"
        return f"pod {self.replica}, as its sticky address" if self.replica else "a Service"

    @property
    def node(self) -> str:
        """The node that holds it. Empty for one that is kept for a replica."""
        holder = self.owner or self.node_index
        return holder.node if holder else ""

    @property
    def subnet(self) -> str:
        """That of its range when it was last taken. Empty if the lock does not say."""
        with contextlib.suppress(ValueError):
            length = int(self.subnet_label.rpartition("_")[2])
            return str(ip_network(f"{self.address}/{length}", strict=False))
        return ""


class ParentRef(Fields, kw_only=True):
    group: str = ""
    resource: str = ""
    namespace: str = ""
    name: str = ""


class IPAddressSpec(Fields, kw_only=True):
    parent_ref: ParentRef


class IPAddress(AnnotatedObject, kw_only=True):
    spec: IPAddressSpec

    @property
    def space(self) -> str:
        return self.metadata.labels.get(NETWORK, "")

    @property
    def address(self) -> Address:
        """The address that it locks, which in a named network is not its name."""
        if self.space:
            with contextlib.suppress(ValueError):
                return ip_address(self.metadata.labels.get(ADDRESS, "").replace("-", ":"))
        return ip_address(self.metadata.name)

    @property
    def is_sticky(self) -> bool:
        return self.spec.parent_ref.resource == "pods" and STICKY in self.metadata.labels

    @property
    def claim_uid(self) -> str:
        return self.metadata.labels.get(CLAIM_UID, "")

    @property
    def claim_name(self) -> str:
        if self.is_sticky:
            return self.metadata.annotations.get(CLAIM_NAME, "")
        parent = self.spec.parent_ref
        return parent.name if parent.resource == "resourceclaims" else ""

    @property
    def node(self) -> str:
        """The node whose claim holds the address, or held it last."""
        return self.metadata.annotations.get(NODE, "")

    def as_lock(self) -> Lock:
        """An owner's names are safe in a request's path."""
        meta, parent = self.metadata, self.spec.parent_ref
        if meta.labels.get(MANAGED_BY) != DRIVER:
            return Lock(meta.name, ip_address(meta.name), meta.uid, meta.resource_version)
        number, replica, owner = node_index_of(meta), None, None
        if is_dns_label(parent.namespace):
            if self.is_sticky:
                replica = Replica(parent.namespace, parent.name, meta.labels[STICKY])
            if self.claim_uid and is_dns_subdomain(self.claim_name):
                claim = Ref(namespace=parent.namespace, name=self.claim_name, uid=self.claim_uid)
                owner = Owner(claim, meta.annotations.get(SLOT, ""), self.node)
        return Lock(
            name=meta.name,
            address=self.address,
            uid=meta.uid,
            version=meta.resource_version,
            space=self.space,
            subnet_label=meta.labels.get(SUBNET, ""),
            device_class=meta.annotations.get(CLASS, ""),
            owner=owner,
            replica=replica,
            is_reused=REUSED in meta.annotations,
            mac=meta.annotations.get(MAC, ""),
            node_index=None if number is None else NodeIndex(parent.name, number),
            is_labelled=meta.labels.get(HELD_ON) == digest(self.node or parent.name),
        )


def address_lock(
    address: Address,
    subnet: str,
    owner: Owner,
    replica: Replica | None = None,
    *,
    space: str = "",
    device_class: str = "",
    mac: str = "",
) -> IPAddress:
    """The object that locks an address for a claim and, given a replica, beyond the claim."""
    claim = owner.claim
    labels = {CLAIM_UID: claim.uid, SUBNET: subnet_label(subnet), HELD_ON: digest(owner.node)}
    annotations = {NODE: owner.node, SLOT: owner.slot}
    if device_class:
        labels[TENANT] = tenant_label(device_class, claim.namespace)
        annotations[CLASS] = device_class
    parent = ParentRef(
        group="resource.k8s.io",
        resource="resourceclaims",
        namespace=claim.namespace,
        name=claim.name,
    )
    if replica:
        labels |= {STICKY: replica.key, REPLICA: digest(str(replica))}
        annotations |= {CLAIM_NAME: claim.name} | ({MAC: mac} if mac else {})
        parent = ParentRef(resource="pods", namespace=replica.namespace, name=replica.pod)
    return _new_lock(space, address, parent, labels, annotations)


def index_lock(index: NodeIndex, space: str = "") -> IPAddress:
    """The object that locks an index. It names the node, and outlives the Node object."""
    parent = ParentRef(resource="nodes", name=index.node)
    labels = {NODE_INDEX: str(index.number), HELD_ON: digest(index.node)}
    return _new_lock(space, index.address, parent, labels, {})


def _new_lock(
    space: str,
    address: Address,
    parent: ParentRef,
    labels: dict[str, str],
    annotations: dict[str, str],
) -> IPAddress:
    name = lock_name(space, address)
    labels = {
        MANAGED_BY: DRIVER,
        FAMILY: f"IPv{ip_address(name).version}",
        ADDRESS: address_label(address),
        **({NETWORK: space} if space else {}),
        **labels,
    }
    metadata = FullMeta(name=name, labels=labels, annotations=annotations)
    return IPAddress(metadata=metadata, spec=IPAddressSpec(parent_ref=parent))
