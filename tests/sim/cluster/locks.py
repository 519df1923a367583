"""An IPAddress as the checks read it, without the product's own code for that."""

from typing import NamedTuple


class Lock(NamedTuple):
    name: str
    uid: str
    network: str  # Empty in the address space that networks with no name share.
    address: str  # Empty on the lock of a node's index.
    claim_uid: str  # Empty too on a sticky lock between its replica's pods.
    replica: str  # The pod's name, on a sticky lock.
    node: str

    def __str__(self):
        what = self.address or f"an index of {self.node}"
        return f"{what} in {self.network}" if self.network else what


def read(stored):
    metadata, parent = stored["metadata"], stored["spec"]["parentRef"]
    labels, is_index = metadata["labels"], parent["resource"] == "nodes"
    return Lock(
        name=metadata["name"],
        uid=metadata.get("uid", ""),
        network=labels.get("dra.net/network", ""),
        address="" if is_index else labels.get("dra.net/address", metadata["name"]),
        claim_uid=labels.get("dra.net/claim-uid", ""),
        replica=parent["name"] if parent["resource"] == "pods" else "",
        node=parent["name"] if is_index else metadata["annotations"]["dra.net/node"],
    )
