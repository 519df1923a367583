"""The config as typed values, and the list of its settings: a line here registers each.

None and empty mean "not said", and text is in its canonical form. The parser and the JSON Schema
are both made from these annotations. A field with no rule of its own is declared in place.
"""

from typing import Annotated, Literal

import msgspec

from nicbus.config.fields import Synonyms
from nicbus.config.forms import MAX_I32, Choice, Flag, FlagOrLevel, Object, Whole
from nicbus.config.sections.addressing import (
    ADDRESSES,
    ADDRESSING,
    DHCP,
    DHCP_DEFAULT_ROUTE,
    PROFILE,
    Addressing,
)
from nicbus.config.sections.bond import BOND, Bond
from nicbus.config.sections.bridge import BRIDGE, Bridge
from nicbus.config.sections.class_options import FINAL, NAMESPACES, NETWORK, RESERVE_SUBNETS
from nicbus.config.sections.default_route import DEFAULT_ROUTE
from nicbus.config.sections.dhcp_hostname import DHCP_HOSTNAME
from nicbus.config.sections.env import ENV
from nicbus.config.sections.ethtool import ETHTOOL, Ethtool
from nicbus.config.sections.evict_after import EVICT_AFTER
from nicbus.config.sections.ipam import IPAM, Ipam
from nicbus.config.sections.ipvlan import IPVLAN, Ipvlan
from nicbus.config.sections.link import HARDWARE_ADDR, MTU, NAME
from nicbus.config.sections.link_type import TYPE, InterfaceType
from nicbus.config.sections.macvlan import MACVLAN, Macvlan
from nicbus.config.sections.neighbors import NEIGHBORS, Neighbor
from nicbus.config.sections.rates import EGRESS_RATE, INGRESS_RATE
from nicbus.config.sections.rdma import RDMA, Rdma
from nicbus.config.sections.routes import ROUTES, Route
from nicbus.config.sections.rules import RULES, Rule
from nicbus.config.sections.source_routing import SOURCE_FALLBACK, SOURCE_ROUTING, SUBNET_ROUTES
from nicbus.config.sections.spoof_check import SPOOF_CHECK
from nicbus.config.sections.sysctls import SYSCTLS
from nicbus.config.sections.verify import VERIFY, Verify
from nicbus.config.sections.vf import VF, Vf
from nicbus.config.sections.vlan import VLAN, Vlan
from nicbus.config.sections.vrf import VRF, Vrf
from nicbus.config.setting import Section

#: @topic Config
#: A config says how a device is set up in the pod. It is the `opaque.parameters` of an entry whose
#: `opaque.driver` is `dra.net`, in a DeviceClass, a ResourceClaim or a ResourceClaimTemplate. Every
#: field is optional unless it is marked as required. Kubernetes allows one config 10 KiB.
#:
#: ```yaml
#: interface:
#:   name: net1
#:   mtu: 9000
#:   addresses: [192.0.2.5/24]
#: routes:
#: - {destination: 198.51.100.0/24, gateway: 192.0.2.1}
#: ```
#:
#: A bad config is refused before anything changes, with one `ClaimPrepareFailed` Event that lists
#: its faults. [`nicbus validate`](commands.md#nicbus-validate) finds them with no cluster.

_SIZE = Whole(1, MAX_I32, unit="bytes")


class Interface(Section, frozen=True):
    name: Annotated[str | None, NAME] = None
    type: Annotated[InterfaceType | None, TYPE] = None
    macvlan: Annotated[Macvlan | None, MACVLAN] = None
    ipvlan: Annotated[Ipvlan | None, IPVLAN] = None
    addressing: Annotated[Addressing | None, ADDRESSING] = None
    addresses: Annotated[tuple[str, ...], ADDRESSES] = ()
    dhcp: Annotated[bool | None, DHCP] = None
    dhcp_default_route: Annotated[bool | None, DHCP_DEFAULT_ROUTE] = None
    dhcp_hostname: Annotated[str | None, DHCP_HOSTNAME] = None
    mtu: Annotated[int | None, MTU] = None
    hardware_addr: Annotated[str | None, HARDWARE_ADDR] = None
    gso_max_size: Annotated[int | None, _SIZE, "The largest GSO packet"] = None
    gro_max_size: Annotated[int | None, _SIZE, "The largest GRO packet"] = None
    gso_ipv4_max_size: Annotated[int | None, _SIZE, "The largest IPv4 GSO packet"] = msgspec.field(
        default=None, name="gsoIPv4MaxSize"
    )
    gro_ipv4_max_size: Annotated[int | None, _SIZE, "The largest IPv4 GRO packet"] = msgspec.field(
        default=None, name="groIPv4MaxSize"
    )
    disable_ebpf_programs: Annotated[bool | None, Flag(), "Detach the link's eBPF programs"] = None
    #: @field interface.forwarding: It sets both IPv4's and IPv6's.
    forwarding: Annotated[bool | None, Flag(), "The link's forwarding sysctls"] = None
    #: @field interface.arpIgnore: It is 1 by default. A claim may choose 0 or 3 only under a class
    #: with `final: false`.
    arp_ignore: Annotated[int | None, Choice(0, 1, 2, 3, 8), "The arp_ignore sysctl"] = None
    #: @field interface.arpAnnounce: It is 2 by default. A claim may choose less only under a class
    #: with `final: false`.
    arp_announce: Annotated[int | None, Choice(0, 1, 2), "The arp_announce sysctl"] = None
    #: @field interface.arpNotify: nicbus announces the link's addresses in any case.
    arp_notify: Annotated[bool | None, Flag(), "The arp_notify sysctl"] = None
    #: @field interface.addrGenMode: The IPv6 link-local address is made from the MAC (0), not at
    #: all (1), from `stable_secret` (2) or at random (3).
    addr_gen_mode: Annotated[int | None, Choice(0, 1, 2, 3), "The addr_gen_mode sysctl"] = None
    vrf: Annotated[Vrf | None, VRF] = None
    vlan: Annotated[Vlan | None, VLAN] = None
    bridge: Annotated[Bridge | None, BRIDGE] = None
    bond: Annotated[Bond | None, BOND] = None
    sysctls: Annotated[dict[str, str] | None, SYSCTLS] = None
    #: @field interface.acceptRA: If it is not set, routers give no address to a link that is
    #: `Unnumbered` or has IPv6 addresses from its config.
    accept_ra: Annotated[
        bool | Literal["1"] | None,
        FlagOrLevel(),
        "Take addresses and routes from IPv6 routers. true and 2 always do; 1 does only while the "
        "link does not forward",
    ] = msgspec.field(default=None, name="acceptRA")
    #: @field interface.requireCarrier: With `false` the pod starts after `--link-ready-timeout`.
    #: Use that where the workload brings the link up, as with 802.1X. To get a link that is already
    #: tainted, the claim must also tolerate `dra.net/unhealthy`.
    require_carrier: Annotated[
        bool | None, Flag(), "The pod waits for carrier, RDMA port and GID; true unless set"
    ] = None
    promiscuous: Annotated[
        bool | None, Flag(), "Receive frames for any MAC", Synonyms("promisc")
    ] = None
    all_multicast: Annotated[
        bool | None, Flag(), "Receive all multicast frames", Synonyms("allmulti")
    ] = None
    txqlen: Annotated[
        int | None,
        Whole(0, MAX_I32, unit="packets"),
        "The transmit queue's length",
        Synonyms("txqlen"),
    ] = msgspec.field(default=None, name="txQueueLen")
    ingress_rate: Annotated[int | None, INGRESS_RATE] = None
    egress_rate: Annotated[int | None, EGRESS_RATE] = None

    @property
    def accept_ra_level(self) -> int | None:
        """The accept_ra sysctl's value."""
        return {None: None, False: 0, "1": 1, True: 2}[self.accept_ra]

    @property
    def vlan_id(self) -> int:
        """0 for none."""
        return (self.vlan and self.vlan.id) or 0


class Config(Section, frozen=True):
    profile: Annotated[str | None, PROFILE] = None
    #: @field interface: A setting that no config names stays as the link or the pod has it. A
    #: device with no link takes only `requireCarrier`.
    interface: Annotated[Interface, Object(Interface), "The interface in the pod"] = Interface()
    routes: Annotated[tuple[Route, ...], ROUTES] = ()
    rules: Annotated[tuple[Rule, ...], RULES] = ()
    neighbors: Annotated[tuple[Neighbor, ...], NEIGHBORS] = ()
    ethtool: Annotated[Ethtool | None, ETHTOOL] = None
    ipam: Annotated[Ipam | None, IPAM] = None
    vf: Annotated[Vf | None, VF] = None
    source_routing: Annotated[bool | None, SOURCE_ROUTING] = None
    subnet_routes: Annotated[bool | None, SUBNET_ROUTES] = None
    source_fallback: Annotated[bool | None, SOURCE_FALLBACK] = None
    env: Annotated[dict[str, str] | None, ENV] = None
    rdma: Annotated[Rdma | None, RDMA] = None
    verify: Annotated[Verify | None, VERIFY] = None
    default_route: Annotated[tuple[str, ...] | None, DEFAULT_ROUTE] = None
    spoof_check: Annotated[bool | None, SPOOF_CHECK] = None
    evict_after: Annotated[int | None, EVICT_AFTER] = None  # In seconds.
    final: Annotated[bool | None, FINAL] = None
    reserve_subnets: Annotated[bool | None, RESERVE_SUBNETS] = None
    network: Annotated[str | None, NETWORK] = None
    namespaces: Annotated[tuple[str, ...] | None, NAMESPACES] = None
