"""Two checks against the real network: a Ready claim passes traffic, and no taint lasts."""

import socket
import struct
import time
from collections.abc import Iterable

from nicbus_lab.soak import audit
from nicbus_lab.soak.scene import SWITCH_ADDRESS, Scene, insist
from nicbus_lab.workloads import Claim, Pod

_ETH_P_ARP = 0x0806
# Hardware and protocol types and sizes, the operation, and the sender's and target's MAC and IP.
_ARP = struct.Struct("!HHBBH6s4s6s4s")
_REQUEST, _REPLY = 1, 2
_PROBE_BYTES = 1300  # The lowest MTU that a pod or the operator sets.
_REPLY_WAIT_S = 1.0


def passes_traffic(scene: Scene, pod: Pod, link: str) -> bool:
    """Whether the switch answers an ARP probe on the pod's link. A probe needs no address."""
    try:
        netns = audit.netns_of(scene.node, pod.uid)
    except LookupError:  # Its sandbox was killed, and the next may be waiting for this very link.
        return False
    with scene.node.entered(netns):
        port = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM)
    with port:
        try:
            port.bind((link, _ETH_P_ARP))
            return _switch_answers(port, link)
        except OSError:  # The link is down or gone, or no answer came.
            return False


def _switch_answers(port: socket.socket, link: str) -> bool:
    own_mac, switch_ip = port.getsockname()[4], socket.inet_aton(SWITCH_ADDRESS)
    probe = _ARP.pack(1, 0x0800, 6, 4, _REQUEST, own_mac, bytes(4), bytes(6), switch_ip)
    port.sendto(probe.ljust(_PROBE_BYTES, b"\0"), (link, _ETH_P_ARP, 0, 0, b"\xff" * 6))
    deadline = time.monotonic() + _REPLY_WAIT_S
    while (left_s := deadline - time.monotonic()) > 0:
        port.settimeout(left_s)
        *_, operation, _, sender_ip, target_mac, _ = _ARP.unpack_from(port.recv(_ARP.size))
        if (operation, sender_ip, target_mac) == (_REPLY, switch_ip, own_mac):
            return True
    return False


def says_ready(claim: Claim) -> bool:
    conditions = (entry for device in claim.devices() for entry in device.get("conditions") or ())
    return any((entry["type"], entry["status"]) == ("Ready", "True") for entry in conditions)


def await_honest_status(scene: Scene, pod: Pod, claim: Claim, link: str) -> None:
    """Wait until the pod's link passes traffic, or its claim no longer says Ready."""

    def check() -> None:
        if not passes_traffic(scene, pod, link) and says_ready(claim):
            raise LookupError(f"{link} passes no traffic, and the claim says Ready")

    scene.await_kubelet(check, f"the status of {claim} to be true")
    scene.count("claims compared with real traffic")


def await_working(scene: Scene, pod: Pod, claim: Claim, link: str) -> None:
    def check() -> None:
        if not passes_traffic(scene, pod, link):
            raise LookupError(f"{link} passes no traffic")
        if not says_ready(claim):
            raise LookupError(f"its status is {claim.devices()}")

    scene.await_kubelet(check, f"{claim} to work and to say Ready")


def _offered(scene: Scene) -> set[str]:
    """The links whose devices are published with no taint."""
    return {link for link, device in scene.cluster.published().items() if not device.get("taints")}


def require_offered(scene: Scene, links: Iterable[str]) -> None:
    if withheld := set(links) - _offered(scene):
        raise LookupError(f"{sorted(withheld)} are tainted or not published")


def await_offered(scene: Scene, link: str) -> None:
    insist(lambda: require_offered(scene, [link]), f"{link} to be offered with no taint")
    scene.count("links seen on offer after a change")


def await_withheld(scene: Scene, link: str) -> None:
    def check() -> None:
        if link in _offered(scene):
            raise LookupError("it is offered")

    insist(check, f"{link} to be tainted or withdrawn")
