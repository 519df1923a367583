"""Why a link or a function is not offered. Each answer ends a sentence that a user will read."""

from nicbus.settings.model import Settings
from nicbus_netagent.discovery.pci import Function
from nicbus_netagent.discovery.table import LinkFacts, Table
from nicbus_netagent.kernel import made_links
from nicbus_netagent.kernel.links import ARPHRD_ETHER, ARPHRD_INFINIBAND, IFF_LOOPBACK

#: @topic What is offered
#: [`nicbus devices`](commands.md#nicbus-devices) lists every link of a node, and says why one is
#: withheld. A link that `--share` selects is shared and never moved, even if it is an uplink. It
#: must be Ethernet, and no port of a bond or bridge. Every other device is offered for moving,
#: except these:
#:
#: - Links that the node needs or uses, and links that the filter drops.
#: - The node's end of a pod's own veth or netkit link. It is offered if its peer's namespace has a
#:   name under `/run/netns` that is not a runtime's.
#: - Ports of a bond, a bridge or any other master but a VRF.
#: - Links that the kernel won't move: bonds, bridges, teams, VRFs, Open vSwitch and wireless links,
#:   and fallback tunnels such as `tunl0`.
#: - A PF that has VFs or subfunctions. Those are offered, even if the PF is the uplink.
#: - The VF behind a synthetic link, which goes where that link goes.
#: - In RDMA's exclusive mode, a device whose RDMA device can't move: EFA, and up to Linux 6.12
#:   soft-RoCE and soft-iWARP.
#: - A function with no driver, or with `vfio-pci`, `uio_pci_generic`, `igb_uio` or `pci-stub`.
#:   `--publish-vfio` offers VFs that are bound to `vfio-pci`.
#: - A function whose link somebody else has taken from the node, unless it is IB-only.
#: - Loopback, switchdev representors, USB adapters, and links whose names are not UTF-8.

_USER_SPACE_DRIVERS = ("vfio-pci", "uio_pci_generic", "igb_uio", "pci-stub")

# Kernels before 6.15 don't say which links are tied to their namespace.
_FIXED_KINDS = ("bridge", "bond", "team", "vrf", "openvswitch", "batadv", "hsr")
_FALLBACK_TUNNELS = {
    ("ipip", "tunl0"),
    ("sit", "sit0"),
    ("gre", "gre0"),
    ("gretap", "gretap0"),
    ("erspan", "erspan0"),
    ("vti", "ip_vti0"),
    ("vti6", "ip6_vti0"),
    ("ip6tnl", "ip6tnl0"),
    ("ip6gre", "ip6gre0"),
}


def is_ignored_ipoib(facts: LinkFacts, settings: Settings) -> bool:
    link = facts.link
    is_ipoib = link.kind == "ipoib" or link.type == ARPHRD_INFINIBAND
    return is_ipoib and not settings.move_ib_interfaces


def against_any_use(facts: LinkFacts, function: Function | None, settings: Settings) -> str:
    link = facts.link
    if link.flags & IFF_LOOPBACK:
        return "it is the loopback link"
    if facts.serves_pod:
        return "it is the node's end of a pod's own network"
    if made_links.is_made(link):
        return "nicbus made it for pods, and removes it after the last of them"
    if "\N{REPLACEMENT CHARACTER}" in link.name:
        return "its name is not UTF-8"
    if is_ignored_ipoib(facts, settings):
        return "it is an IPoIB link, and --move-ib-interfaces is false"
    if facts.hardware.representor:
        return "it is a switchdev representor"
    if facts.hardware.pci_address and function is None:
        return f"it hangs from {facts.hardware.pci_address}, which is not a network function"
    return ""


def against_sharing(facts: LinkFacts, table: Table) -> str:
    if facts.link.type != ARPHRD_ETHER:
        return "--share selects it, but only an Ethernet link can carry macvlan or ipvlan children"
    return _as_port(facts, table)


def against_moving(facts: LinkFacts, function: Function | None, table: Table) -> str:
    link = facts.link
    if why := _as_port(facts, table):
        return why
    if link.kind in _FIXED_KINDS:
        why = f"the kernel does not move a link of type {link.kind} to another namespace"
        can_be_shared = link.kind in ("bridge", "bond", "team")
        return f"{why}, but --share can offer children of it" if can_be_shared else why
    if link.immovable or facts.hardware.wireless or (link.kind, link.name) in _FALLBACK_TUNNELS:
        return "the kernel does not move it to another namespace"
    return _as_pf(function) if function and facts.hardware.sf_number is None else ""


def against_function(function: Function, settings: Settings, *, is_roce: bool) -> str:
    """For a function that has no link on the host."""
    if not function.driver:
        return "it has no driver"
    if function.driver == "vfio-pci" and function.pf_address:
        return "" if settings.publish_vfio else "it is bound to vfio-pci, and --publish-vfio is off"
    if function.driver in _USER_SPACE_DRIVERS:
        return f"it is bound to {function.driver}"
    # A RoCE NIC is of no use without its link, so one whose link is away is not IB-only.
    if not function.rdma_devices or (is_roce and function.is_network):
        return "its link is not on the host"
    return _as_pf(function)


def _as_port(facts: LinkFacts, table: Table) -> str:
    link = facts.link
    if not link.master or link.slave_kind == "vrf":
        return ""
    if not link.slave_kind and facts.hardware.pci_address:
        return f"it is the VF behind {table.name_of(link.master)}, and goes where that link goes"
    return " ".join(filter(None, ("it is a port of", link.slave_kind, table.name_of(link.master))))


def _as_pf(function: Function) -> str:
    if function.vfs:
        return "it is a PF that has VFs"
    return "it is a PF that has subfunctions" if function.has_subfunctions else ""
