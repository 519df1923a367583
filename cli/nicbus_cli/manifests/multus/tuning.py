"""The tuning plugin, whose settings come from its config, its `args` or a pod's `cni-args`."""

import re
from typing import NamedTuple

from nicbus.config.forms import Unfit
from nicbus.config.sections.sysctls import SYSCTL_NAME, SYSCTL_VALUE
from nicbus_cli.manifests.multus.network import JsonObject, Network, omit_empty
from nicbus_cli.manifests.multus.source import InputObject

ARGUMENTS = ("mac", "mtu", "promisc", "allmulti", "txQLen", "sysctl")

_OF_A_LINK = re.compile(r"net\.(ipv[46]\.(?:conf|neigh))\.([^.]+)\.([^.]+)")
# For these the kernel takes the greater of `all` and the link's own, or either that is set.
_SAME_ON_EACH_LINK = (
    *("arp_filter", "arp_ignore", "arp_announce", "arp_accept", "arp_notify", "accept_local"),
    *("rp_filter", "log_martians", "promote_secondaries"),
)
_LOOSEST_RP_FILTER = "2"


class Tuning(NamedTuple):
    interface: JsonObject
    pod_sysctls: dict[str, str]  # Those of `interface.sysctls` that were set for all links.
    named_interface: str


def read(plugin: InputObject, network: Network) -> None:
    arguments = plugin.child("args").child("cni")
    for settings in (plugin, arguments):
        tuning = read_settings(settings)
        network.interface = updated(network.interface, tuning.interface)
        network.pod_sysctls |= tuning.pod_sysctls
        network.named_interface = tuning.named_interface or network.named_interface
    network.takes |= {"mac", *(f"cni-args.{name}" for name in ARGUMENTS)}
    read_fixed_mac(plugin, network, arguments)


def read_fixed_mac(plugin: InputObject, network: Network, arguments: InputObject | None) -> None:
    """A MAC that the definition passes as an argument goes before that of a pod's annotation."""
    handed = plugin.child("runtimeConfig").text("mac")
    argued = arguments.text("mac") if arguments is not None else ""
    network.interface |= omit_empty(hardwareAddr=argued or handed)
    if argued or (handed and not plugin.child("capabilities").flag("mac")):
        network.takes.discard("mac")


def updated(interface: JsonObject, later: JsonObject) -> JsonObject:
    sysctls = interface.get("sysctls", {}) | later.get("sysctls", {})
    return interface | later | omit_empty(sysctls=sysctls)


def read_settings(settings: InputObject) -> Tuning:
    sysctl, named_interface = settings.child("sysctl"), ""
    own: dict[str, str] = {}
    for_all: dict[str, str] = {}
    for key in sysctl:
        match = _OF_A_LINK.fullmatch(key.replace("/", "."))
        link = match[2] if match else ""
        name = f"net.{match[1]}.IFNAME.{match[3]}" if match else key
        if why := _against(name, link):
            sysctl.lost(key, why)
            continue
        try:
            name, value = SYSCTL_NAME.read(name) or "", SYSCTL_VALUE.read(sysctl.get(key)) or ""
        except Unfit as unfit:
            sysctl.lost(key, str(unfit))
            continue
        (for_all if link == "all" else own)[name] = value
        if link == "all" and name.endswith(".rp_filter") and value != _LOOSEST_RP_FILTER:
            sysctl.guess(key, "set on the pod's networks, where a node's own greater value wins")
        elif link == "all":
            sysctl.warn(key, "set on each of the pod's networks, and not on eth0")
        elif link != "IFNAME":
            named_interface = link
    for name, value in for_all.items():
        own[name] = greater(value, own.get(name))
    interface = omit_empty(
        hardwareAddr=settings.text("mac"),
        mtu=settings.number("mtu") or None,
        promiscuous=settings.flag("promisc") or None,
        allMulticast=settings.flag("allmulti"),
        txQueueLen=settings.number("txQLen"),
        sysctls=own,
    )
    return Tuning(interface, for_all, named_interface)


def greater(value: str, other: str | None) -> str:
    return max(value, other or value, key=lambda text: int(text) if text.isdecimal() else -1)


def _against(name: str, link: str) -> str:
    if link in ("eth0", "lo"):
        return f"nicbus leaves {link} to the cluster's own network"
    is_same = name.startswith("net.ipv4.conf.") and name.rpartition(".")[2] in _SAME_ON_EACH_LINK
    if link == "default" or (link == "all" and not is_same):
        return "it is not one link's, so set it in the pod's securityContext.sysctls"
    return ""
