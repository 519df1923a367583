"""IPAddress objects as locks: their shape, their labels, and whom each one is held for.

The object's name is the address, so only one create can succeed. A lock is held for a claim, for
a StatefulSet's replica (a sticky lock), or for a node (its index).
"""

import hashlib
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

from nicbus import DRIVER
from nicbus.bus.messages import Ref
from nicbus.kube.names import is_dns_label, is_dns_subdomain
from nicbus.kube.objects import AnnotatedObject, Fields, FullMeta, LabelledMeta

# Labels.
MANAGED_BY = "ipaddress.kubernetes.io/managed-by"
FAMILY = "ipaddress.kubernetes.io/ip-family"
CLAIM_UID = f"{DRIVER}/claim-uid"  # A sticky lock has it only while its replica runs.
SUBNET = f"{DRIVER}/subnet"
STICKY = f"{DRIVER}/sticky"  # The replica's key.
KEPT_BY = f"{DRIVER}/kept-by"  # A digest of the node that frees it once its replica has gone.
NODE_INDEX = f"{DRIVER}/node-index"  # On a Node, this label chooses the index.
# Asks the chart's admission policy to look at the node that holds the lock. That costs the API
# server a pass over all Nodes, so a node's own locks go without.
RECLAIM = f"{DRIVER}/reclaim"

# Annotations, as these can be longer than a label.
NODE = f"{DRIVER}/node"
SLOT = f"{DRIVER}/slot"
CLAIM_NAME = f"{DRIVER}/claim"  # Only on a sticky lock, whose parent is its pod.
REUSED = f"{DRIVER}/reused"

# Label selectors.
OUR_LOCKS = f"{MANAGED_BY}={DRIVER}"
ADDRESS_LOCKS = f"{OUR_LOCKS},!{NODE_INDEX}"
INDEX_LOCKS = f"{NODE_INDEX},{OUR_LOCKS}"

# Index N is locked as the Nth address of the discard prefix 100::/64 (RFC 6666), which no host has.
_FIRST_INDEX_ADDRESS = IPv6Address("100::")


def digest(text: str) -> str:
    """A hash that fits in a label's value."""
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def subnet_label(subnet: str) -> str:
    """A label's value can hold neither `:` nor `/`, and can't start with `-`."""
    return subnet.replace(":", "-").replace("/", "_").lstrip("-")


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


class NodeIndex(NamedTuple):
    node: str
    number: int

    @property
    def address(self) -> IPv6Address:
        return _FIRST_INDEX_ADDRESS + self.number


class Lock(NamedTuple):
    """What an IPAddress means to nicbus. A Service's has no owner, replica or index."""

    address: IPv4Address | IPv6Address
    uid: str
    subnet_label: str
    owner: Owner | None = None  # None on a sticky lock while its replica does not run.
    replica: Replica | None = None
    is_reused: bool = False  # An earlier claim of the replica has had the address.
    version: str = ""  # Set only on a sticky lock, as no other changes hands.
    node_index: NodeIndex | None = None

    @property
    def holder(self) -> str:
        if self.owner:
            return f"claim {self.owner.claim} on node {self.owner.node}"
        return f"pod {self.replica}, as its sticky address" if self.replica else "a Service"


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
        lock = Lock(ip_address(meta.name), meta.uid, meta.labels.get(SUBNET, ""))
        if meta.labels.get(MANAGED_BY) != DRIVER:
            return lock
        if (number := node_index_of(meta)) is not None:
            lock = lock._replace(node_index=NodeIndex(parent.name, number))
        if not is_dns_label(parent.namespace):
            return lock
        if self.is_sticky:
            lock = lock._replace(
                replica=Replica(parent.namespace, parent.name, meta.labels[STICKY]),
                is_reused=REUSED in meta.annotations,
                version=meta.resource_version,
            )
        if self.claim_uid and is_dns_subdomain(self.claim_name):
            claim = Ref(namespace=parent.namespace, name=self.claim_name, uid=self.claim_uid)
            lock = lock._replace(owner=Owner(claim, meta.annotations.get(SLOT, ""), self.node))
        return lock


def address_lock(
    address: IPv4Address | IPv6Address, subnet: str, owner: Owner, replica: Replica | None = None
) -> IPAddress:
    """The object that locks an address for a claim and, given a replica, beyond the claim."""
    claim = owner.claim
    labels = {CLAIM_UID: claim.uid, SUBNET: subnet_label(subnet)}
    annotations = {NODE: owner.node, SLOT: owner.slot}
    parent = ParentRef(
        group="resource.k8s.io",
        resource="resourceclaims",
        namespace=claim.namespace,
        name=claim.name,
    )
    if replica:
        labels[STICKY], annotations[CLAIM_NAME] = replica.key, claim.name
        parent = ParentRef(resource="pods", namespace=replica.namespace, name=replica.pod)
    return _new_lock(address, parent, labels, annotations)


def index_lock(index: NodeIndex) -> IPAddress:
    """The object that locks an index. It names the node, and outlives the Node object."""
    parent = ParentRef(resource="nodes", name=index.node)
    return _new_lock(index.address, parent, {NODE_INDEX: str(index.number)}, {})


def _new_lock(
    address: IPv4Address | IPv6Address,
    parent: ParentRef,
    labels: dict[str, str],
    annotations: dict[str, str],
) -> IPAddress:
    labels = {MANAGED_BY: DRIVER, FAMILY: f"IPv{address.version}", **labels}
    metadata = FullMeta(name=str(address), labels=labels, annotations=annotations)
    return IPAddress(metadata=metadata, spec=IPAddressSpec(parent_ref=parent))
