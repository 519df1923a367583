"""The names of the links that netagent makes on the host. A name alone says whose a link is,
so that it is known after a crash, and with no journal."""

import hashlib
import re

from nicbus.bus.claim_messages import Allocation
from nicbus_netagent.kernel.links import Link

_NAMES = {"vlan": re.compile(r"nb[0-9a-f]+\.[0-9]+"), "veth": re.compile(r"nb[pqv][0-9a-f]{12}")}


def is_made(link: Link) -> bool:
    return link.kind in _NAMES and bool(_NAMES[link.kind].fullmatch(link.name))


def vlan_name(parent_index: int, vlan_id: int) -> str:
    return f"nb{parent_index:x}.{vlan_id}"


def digest(claim_uid: str, allocation: Allocation) -> bytes:
    """The same for an allocation in each of its sandboxes."""
    seed = f"{claim_uid}/{allocation.request}/{allocation.device}/{allocation.share_id}"
    return hashlib.sha256(seed.encode()).digest()


def port_name(mark: str) -> str:
    """The host's end of a pod's veth into a bridge."""
    return f"nbv{mark}"


def probe_names(mark: str) -> tuple[str, str]:
    """Both ends of the veth through which the host asks a bridge's network: port, then peer."""
    return f"nbp{mark}", f"nbq{mark}"
