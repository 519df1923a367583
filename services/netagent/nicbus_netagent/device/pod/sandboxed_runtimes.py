"""Runtimes whose pods have a kernel of their own.

They copy the namespace's links into it before NRI is called, and never see a link that comes later.
Their handlers can have any name, so they are known by what they leave in the namespace.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from nicbus.bus.messages import Code, Refused
from nicbus_netagent.kernel import addresses
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netns import Namespace

_POD_LINK = "eth0"
_KATA_LINK = re.compile(r"tap\d+_kata")
_INDEX_COLUMN = 4


def refuse(pod: Namespace, in_pod: Sequence[Link], device: str) -> None:
    for link in in_pod:
        if _KATA_LINK.fullmatch(link.name):
            runtime = "Kata Containers"
        elif link.name == _POD_LINK and _is_taken_by_gvisor(pod, link):
            runtime = "gVisor"
        else:
            continue
        raise Refused(
            Code.INVALID,
            f"device {device}: the pod runs under {runtime}, whose own network stack would never "
            "see the interface: use a runtimeClassName that shares the node's kernel, such as runc",
        )


def _is_taken_by_gvisor(pod: Namespace, link: Link) -> bool:
    """runsc removes the link's addresses, and reads its frames from a packet socket."""
    if any(address.is_global for address in addresses.read(pod.route, link.index)):
        return False
    with pod.entered():
        sockets = Path("/proc/thread-self/net/packet").read_text().splitlines()[1:]
    return any(line.split()[_INDEX_COLUMN] == str(link.index) for line in sockets)
