"""The config as typed values. None and empty mean "not said"; text is in its canonical form.

Each field is annotated with its form and a description. The parser and the JSON Schema are both
made from these.
"""

from typing import Annotated, Literal, get_args

import msgspec

from nicbus.config import value_types
from nicbus.config.forms import Choice, Flag, ListOf, Object, Speed, Switches, Variables, Whole

InterfaceType = Literal["Passthrough", "Macvlan", "IPVLAN", "VLAN", "Bridge"]
Addressing = Literal["Static", "DHCP", "Unnumbered"]
Isolation = Literal["bridge", "private", "vepa"]
IpvlanMode = Literal["l2", "l3", "l3s"]
LinkState = Literal["auto", "enable", "disable"]
# These four are in the order of the kernel's numbers for them.
BondMode = Literal[
    "balance-rr",
    "active-backup",
    "balance-xor",
    "broadcast",
    "802.3ad",
    "balance-tlb",
    "balance-alb",
]
FailOverMac = Literal["none", "active", "follow"]
HashPolicy = Literal["layer2", "layer3+4", "layer2+3", "encap2+3", "encap3+4"]
LacpRate = Literal["slow", "fast"]

SCOPE_LINK = 253
TABLE_MAIN = 254
# More addresses, routes or neighbours than fit in the 10 KiB that Kubernetes allows one config.
MAX_ITEMS = 1024
MAX_SWITCHES = 256
MAX_RANGES = 16
MAX_EXCLUDED = 256
MAX_VARIABLES = 64
MAX_SYSCTLS = 64

_I32 = 2**31 - 1
_U32 = 2**32 - 1
_FLAG = Flag()
_SIZE = Whole(1, _I32, unit="bytes")
_RATE = Whole(0, _U32, unit="Mbit/s")
_BIT_RATE = Whole(0, 10**13, unit="bit/s")
_SCOPE = Choice(0, SCOPE_LINK, aliases={"universe": 0, "global": 0, "link": SCOPE_LINK})


def _numbered(words: object) -> Choice:
    return Choice(*get_args(words), aliases={str(n): one for n, one in enumerate(get_args(words))})


class Section(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    pass


class Vrf(Section, frozen=True):
    name: Annotated[str, value_types.VRF_NAME, "The VRF's name in the pod"]
    table: Annotated[
        int | None, Whole(1, _U32, but=(253, 254, 255)), "Its table; by default made from the name"
    ] = None


class Macvlan(Section, frozen=True):
    mode: Annotated[
        Isolation | None,
        Choice(*get_args(Isolation)).explained(
            "use bridge, private or vepa (passthru and source are not offered)"
        ),
        "How children of one parent reach each other; bridge by default",
    ] = None


class Ipvlan(Section, frozen=True):
    mode: Annotated[IpvlanMode | None, Choice(*get_args(IpvlanMode)), "l2 by default"] = None
    flag: Annotated[Isolation | None, Choice(*get_args(Isolation)), "bridge by default"] = None


class Vlan(Section, frozen=True):
    id: Annotated[int | None, Whole(1, 4094), "The VLAN's id; required"] = None


class Bridge(Section, frozen=True):
    hairpin: Annotated[bool | None, _FLAG, "The bridge may send a frame back to this port"] = None
    ingress_rate: Annotated[int | None, _BIT_RATE, "The limit towards the pod; 0 is none"] = None
    egress_rate: Annotated[int | None, _BIT_RATE, "The limit from the pod; 0 is none"] = None


class Bond(Section, frozen=True):
    name: Annotated[str, value_types.VRF_NAME, "The bond's name in the pod"]
    mode: Annotated[BondMode | None, _numbered(BondMode), "active-backup by default"] = None
    miimon: Annotated[
        int | None, Whole(0, 60_000, unit="milliseconds"), "Time between looks at the carriers"
    ] = None
    fail_over_mac: Annotated[FailOverMac | None, _numbered(FailOverMac), "none by default"] = None
    xmit_hash_policy: Annotated[HashPolicy | None, _numbered(HashPolicy), "layer2 by default"] = (
        None
    )
    lacp_rate: Annotated[LacpRate | None, _numbered(LacpRate), "For 802.3ad; slow by default"] = (
        None
    )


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


class Route(Section, frozen=True):
    destination: Annotated[str, value_types.PREFIX, "The prefix; host bits are masked"]
    gateway: Annotated[str | None, value_types.IP, "The next hop; by default an IPAM range's"] = (
        None
    )
    source: Annotated[str | None, value_types.IP, "The preferred source address"] = None
    scope: Annotated[
        int | None, _SCOPE.explained("use 0 (universe) or 253 (link)"), "0 is universe, 253 is link"
    ] = None
    table: Annotated[int | None, Whole(0, _U32), "The table; 0 is the main one"] = None
    metric: Annotated[int | None, Whole(0, _U32), "Of equal routes, the lowest metric wins"] = None


class Rule(Section, frozen=True):
    priority: Annotated[int | None, Whole(0, 32767), "Lower numbers are tried first"] = None
    source: Annotated[str | None, value_types.PREFIX, "Match packets from this prefix"] = None
    destination: Annotated[str | None, value_types.PREFIX, "Match packets to this prefix"] = None
    table: Annotated[int | None, Whole(0, _U32), "The table to look in; 0 is the main one"] = None


class Neighbor(Section, frozen=True):
    destination: Annotated[str, value_types.IP, "The neighbour's address"]
    hardware_addr: Annotated[str, value_types.MAC, "The neighbour's MAC"]


class Ethtool(Section, frozen=True):
    features: Annotated[
        dict[str, bool], Switches(MAX_SWITCHES), "Offloads, by kernel name or ethtool alias"
    ] = {}
    private_flags: Annotated[dict[str, bool], Switches(MAX_SWITCHES), "The driver's own flags"] = {}


class Range(Section, frozen=True):
    subnet: Annotated[str, value_types.PREFIX, "The subnet; required without fromLink"] = ""
    range_start: Annotated[str | None, value_types.IP, "The first address to give out"] = None
    range_end: Annotated[str | None, value_types.IP, "The last address to give out"] = None
    gateway: Annotated[str | None, value_types.IP, "The subnet's router; never given out"] = None
    exclude: Annotated[
        tuple[str, ...], ListOf(value_types.EXCLUDED, MAX_EXCLUDED), "Addresses never given out"
    ] = ()
    when: Annotated[str | None, value_types.CONDITION, "CEL: the devices that the range is for"] = (
        None
    )
    per_node_prefix: Annotated[
        int | None, Whole(1, 128), "Give each node a block of the subnet, of this prefix length"
    ] = None
    gateway_index: Annotated[
        int | None, Whole(0, _U32), "Which address of the block or subnet is its gateway"
    ] = None
    from_link: Annotated[bool | None, _FLAG, "Take subnet and gateway from the host's link"] = None


class Ipam(Section, frozen=True):
    ranges: Annotated[
        tuple[Range, ...], ListOf(Object(Range), MAX_RANGES), "Each gives one address"
    ] = ()
    conflict_detection: Annotated[
        bool | None, _FLAG, "Probe for another owner of an address before using it"
    ] = None
    allow_requests: Annotated[
        bool | None, _FLAG, "A claim's interface.addresses may ask for addresses of the ranges"
    ] = None
    sticky: Annotated[bool | None, _FLAG, "A StatefulSet's replica keeps its addresses"] = None


class Vf(Section, frozen=True):
    vlan: Annotated[int | None, Whole(0, 4094), "The VLAN that the PF tags with; 0 is none"] = None
    qos: Annotated[int | None, Whole(0, 7), "The VLAN tag's priority"] = None
    spoof_check: Annotated[bool | None, _FLAG, "Drop frames sent from another MAC"] = None
    trust: Annotated[bool | None, _FLAG, "Let the VF change its MAC and be promiscuous"] = None
    min_tx_rate: Annotated[int | None, _RATE, "The guaranteed rate in Mbit/s; 0 is none"] = None
    max_tx_rate: Annotated[int | None, _RATE, "The highest rate in Mbit/s; 0 is no limit"] = None
    link_state: Annotated[
        LinkState | None, Choice(*get_args(LinkState)), "auto follows the PF's link"
    ] = None
    driver: Annotated[
        Literal["vfio-pci"] | None, Choice("vfio-pci"), "Bind the VF for a user-space driver"
    ] = None


class Rdma(Section, frozen=True):
    tos: Annotated[int | None, Whole(0, 255), "The RoCE traffic class of rdma_cm connections"] = (
        None
    )


class Verify(Section, frozen=True):
    gateway: Annotated[bool | None, _FLAG, "The gateway must answer a ping"] = None
    mtu: Annotated[bool | None, _FLAG, "It must answer one of the full MTU"] = None
    min_speed: Annotated[int | None, Speed(), "The link must be this fast, as in 200G"] = None

    @property
    def checks(self) -> tuple[str, ...]:
        """The keys of those that are asked for."""
        return tuple(key for key, value in msgspec.to_builtins(self).items() if value)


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
