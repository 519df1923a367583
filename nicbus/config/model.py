"""The config as typed values. None and empty mean "not said"; text is in its canonical form.

Each field is annotated with its form and a description. The parser and the JSON Schema are both
made from these.
"""

from typing import Annotated, get_args

import msgspec

from nicbus.config import value_types
from nicbus.config.forms import Choice, Flag, ListOf, Object, Variables, Whole
from nicbus.config.sections.addressing import Addressing
from nicbus.config.sections.bond import Bond
from nicbus.config.sections.bridge import Bridge
from nicbus.config.sections.ethtool import Ethtool
from nicbus.config.sections.ipam import Ipam
from nicbus.config.sections.ipvlan import Ipvlan
from nicbus.config.sections.link_type import InterfaceType
from nicbus.config.sections.macvlan import Macvlan
from nicbus.config.sections.neighbors import Neighbor
from nicbus.config.sections.rdma import Rdma
from nicbus.config.sections.routes import Route
from nicbus.config.sections.rules import Rule
from nicbus.config.sections.verify import Verify
from nicbus.config.sections.vf import Vf
from nicbus.config.sections.vlan import Vlan
from nicbus.config.sections.vrf import Vrf
from nicbus.config.setting import Section

# More addresses, routes or neighbours than fit in the 10 KiB that Kubernetes allows one config.
MAX_ITEMS = 1024
MAX_VARIABLES = 64
MAX_SYSCTLS = 64

_I32 = 2**31 - 1
_FLAG = Flag()
_SIZE = Whole(1, _I32, unit="bytes")


class Interface(Section, frozen=True):
    name: Annotated[
        str | None,
        value_types.INTERFACE_NAME,
        "The name in the pod; it may have {index} and {request}",
    ] = None
    type: Annotated[
        InterfaceType | None, Choice(*get_args(InterfaceType)), "Move the link, or make a child"
    ] = None
    macvlan: Annotated[Macvlan | None, Object(Macvlan), "Settings of a macvlan child"] = None
    ipvlan: Annotated[Ipvlan | None, Object(Ipvlan), "Settings of an ipvlan child"] = None
    addressing: Annotated[
        Addressing | None, Choice(*get_args(Addressing)), "Where the addresses come from"
    ] = None
    addresses: Annotated[
        tuple[str, ...],
        ListOf(value_types.OWN_ADDRESS, MAX_ITEMS),
        "Addresses, each with its length",
    ] = ()
    dhcp: Annotated[bool | None, _FLAG, "Lease an IPv4 address"] = None
    dhcp_default_route: Annotated[
        bool | None, _FLAG, "Let the lease's router become the pod's default route"
    ] = None
    mtu: Annotated[int | None, Whole(68, _I32, unit="bytes"), "The MTU"] = None
    hardware_addr: Annotated[str | None, value_types.OWN_MAC, "The MAC"] = None
    gso_max_size: Annotated[int | None, _SIZE, "The largest GSO packet"] = None
    gro_max_size: Annotated[int | None, _SIZE, "The largest GRO packet"] = None
    gso_ipv4_max_size: Annotated[int | None, _SIZE, "The largest IPv4 GSO packet"] = msgspec.field(
        default=None, name="gsoIPv4MaxSize"
    )
    gro_ipv4_max_size: Annotated[int | None, _SIZE, "The largest IPv4 GRO packet"] = msgspec.field(
        default=None, name="groIPv4MaxSize"
    )
    disable_ebpf_programs: Annotated[bool | None, _FLAG, "Detach the link's eBPF programs"] = None
    forwarding: Annotated[bool | None, _FLAG, "The link's forwarding sysctls"] = None
    arp_ignore: Annotated[int | None, Choice(0, 1, 2, 3, 8), "The arp_ignore sysctl"] = None
    arp_announce: Annotated[int | None, Choice(0, 1, 2), "The arp_announce sysctl"] = None
    vrf: Annotated[Vrf | None, Object(Vrf), "A VRF in the pod for the interface to join"] = None
    vlan: Annotated[Vlan | None, Object(Vlan), "The child's VLAN; only from a DeviceClass"] = None
    bridge: Annotated[Bridge | None, Object(Bridge), "Settings of a veth into a bridge"] = None
    bond: Annotated[Bond | None, Object(Bond), "A bond in the pod, of which this is a port"] = None
    sysctls: Annotated[
        dict[str, str] | None,
        Variables(value_types.SYSCTL_NAME, value_types.SYSCTL_VALUE, MAX_SYSCTLS),
        "The link's own sysctls, as in net.ipv4.conf.IFNAME.arp_filter",
    ] = None
    accept_ra: Annotated[bool | None, _FLAG, "Take addresses and routes from IPv6 routers"] = (
        msgspec.field(default=None, name="acceptRA")
    )
    require_carrier: Annotated[
        bool | None, _FLAG, "The pod waits for carrier, RDMA port and GID; true unless set"
    ] = None
    promiscuous: Annotated[bool | None, _FLAG, "Receive frames for any MAC"] = None
    all_multicast: Annotated[bool | None, _FLAG, "Receive all multicast frames"] = None
    txqlen: Annotated[int | None, Whole(0, _I32, unit="packets"), "The transmit queue's length"] = (
        msgspec.field(default=None, name="txQueueLen")
    )

    @property
    def vlan_id(self) -> int:
        """0 for none."""
        return (self.vlan and self.vlan.id) or 0


class Config(Section, frozen=True):
    profile: Annotated[str | None, value_types.ANY_TEXT, "A name for the profile provider"] = None
    interface: Annotated[Interface, Object(Interface), "The interface in the pod"] = Interface()
    routes: Annotated[
        tuple[Route, ...], ListOf(Object(Route), MAX_ITEMS), "Routes through the interface"
    ] = ()
    rules: Annotated[tuple[Rule, ...], ListOf(Object(Rule), MAX_ITEMS), "Policy routing rules"] = ()
    neighbors: Annotated[
        tuple[Neighbor, ...], ListOf(Object(Neighbor), MAX_ITEMS), "Permanent neighbours"
    ] = ()
    ethtool: Annotated[Ethtool | None, Object(Ethtool), "Offloads and driver flags"] = None
    ipam: Annotated[Ipam | None, Object(Ipam), "Addresses unique across the cluster"] = None
    vf: Annotated[Vf | None, Object(Vf), "SR-IOV settings; only from a DeviceClass"] = None
    source_routing: Annotated[
        bool | None, _FLAG, "Traffic from the interface's addresses leaves by it"
    ] = None
    env: Annotated[
        dict[str, str] | None,
        Variables(value_types.VARIABLE_NAME, value_types.VARIABLE_VALUE, MAX_VARIABLES),
        "Variables for the containers that list the claim",
    ] = None
    rdma: Annotated[Rdma | None, Object(Rdma), "Settings of the RDMA device"] = None
    verify: Annotated[Verify | None, Object(Verify), "What must work before the pod starts"] = None
    default_route: Annotated[
        tuple[str, ...] | None,
        ListOf(value_types.IP, 2),
        "Gateways that become the pod's default ones",
    ] = None
    final: Annotated[
        bool | None, _FLAG, "In a class: false lets a claim change what this config says"
    ] = None
    reserve_subnets: Annotated[
        bool | None, _FLAG, "In a class: false lets any claim use its subnets and gateways"
    ] = None
