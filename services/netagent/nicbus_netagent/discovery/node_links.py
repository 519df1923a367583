"""Links that are part of the node's own plumbing, and the operator's way to offer one anyway."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from nicbus.settings.model import Settings
from nicbus_netagent.discovery import uppers
from nicbus_netagent.discovery.table import LinkFacts
from nicbus_netagent.kernel import netlink
from nicbus_netagent.kernel.links import Link

# For the moments in which such a link does nothing yet, as while its program starts.
_CONTAINER_NETWORK = (
    *("docker0", "cni0", "kube-bridge", "cilium_*", "flannel.*", "flannel-*"),
    *("*.calico", "*.cali", "antrea-*", "ovn-k8s-*"),
)
_SERVICE_LINKS = ("nodelocaldns", "kube-ipvs0", "kube-dummy-if")
_FLOW_BASED = {"vxlan": 25, "geneve": 6}  # IFLA_*_COLLECT_METADATA


def against_sharing(facts: LinkFacts) -> str:
    """A child of an overlay would put its pod into that network, past all of its rules."""
    link = facts.link
    if _is_named(link, _CONTAINER_NETWORK):
        return "it belongs to the node's container network"
    if _is_named(link, _SERVICE_LINKS):
        return "it holds the addresses of the cluster's services"
    if link.kind == "ifb":
        return "it shapes the traffic of another of the node's links"
    if uppers.is_tunnel(link) and (uppers.has_address(facts.addresses) or _is_flow_based(link)):
        return _as_tunnel(link)
    return ""


def against_moving(facts: LinkFacts) -> str:
    """An overlay may have no address and no route, so every tunnel counts."""
    return against_sharing(facts) or (
        _as_tunnel(facts.link) if uppers.is_tunnel(facts.link) else ""
    )


def is_offered(link: Link, settings: Settings) -> bool:
    return _is_named(link, settings.offer_links)


def with_way_out(why: str, if_name: str) -> str:
    return f"{why}; --offer-links={if_name} offers it anyway"


def _as_tunnel(link: Link) -> str:
    return f"it is a tunnel of the node's, of type {link.kind}"


def _is_flow_based(link: Link) -> bool:
    """Programs and routes choose its far ends. vxlan gives a byte here, and geneve a bare flag."""
    number = _FLOW_BASED.get(link.kind)
    return number is not None and netlink.attributes(link.kind_data).get(number) not in (
        None,
        b"\0",
    )


def _is_named(link: Link, patterns: Iterable[str]) -> bool:
    names = (link.name, *link.alt_names)
    return any(name == wanted or fnmatchcase(name, wanted) for wanted in patterns for name in names)
