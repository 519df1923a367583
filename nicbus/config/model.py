"""The config as typed values. None and empty mean "not said"; text is in its canonical form."""

from typing import Literal

import msgspec

InterfaceType = Literal["Passthrough", "Macvlan", "IPVLAN"]
Addressing = Literal["Static", "DHCP", "Unnumbered"]


class Section(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    pass


class Vrf(Section):
    name: str
    table: int | None = None


class Macvlan(Section):
    mode: Literal["bridge", "private", "vepa"] | None = None


class Ipvlan(Section):
    mode: Literal["l2", "l3", "l3s"] | None = None
    flag: Literal["bridge", "private", "vepa"] | None = None


class Interface(Section):
    name: str | None = None
    type: InterfaceType | None = None
    macvlan: Macvlan | None = None
    ipvlan: Ipvlan | None = None
    addressing: Addressing | None = None
    addresses: tuple[str, ...] = ()
    dhcp: bool | None = None
    dhcp_default_route: bool | None = None
    mtu: int | None = None
    hardware_addr: str | None = None
    gso_max_size: int | None = None
    gro_max_size: int | None = None
    gso_ipv4_max_size: int | None = msgspec.field(default=None, name="gsoIPv4MaxSize")
    gro_ipv4_max_size: int | None = msgspec.field(default=None, name="groIPv4MaxSize")
    disable_ebpf_programs: bool | None = None
    forwarding: bool | None = None
    arp_ignore: int | None = None
    arp_announce: int | None = None
    vrf: Vrf | None = None


class Route(Section):
    destination: str
    gateway: str | None = None
    source: str | None = None
    scope: int | None = None
    table: int | None = None
    metric: int | None = None


class Rule(Section):
    priority: int | None = None
    source: str | None = None
    destination: str | None = None
    table: int | None = None


class Neighbor(Section):
    destination: str
    hardware_addr: str


class Ethtool(Section):
    features: dict[str, bool] = {}
    private_flags: dict[str, bool] = {}


class Range(Section):
    subnet: str
    range_start: str | None = None
    range_end: str | None = None
    gateway: str | None = None
    exclude: tuple[str, ...] = ()


class Ipam(Section):
    ranges: tuple[Range, ...] = ()
    conflict_detection: bool | None = None


class Vf(Section):
    vlan: int | None = None
    qos: int | None = None
    spoof_check: bool | None = None
    trust: bool | None = None
    min_tx_rate: int | None = None
    max_tx_rate: int | None = None
    link_state: Literal["auto", "enable", "disable"] | None = None
    driver: Literal["vfio-pci"] | None = None


class Config(Section):
    profile: str | None = None
    interface: Interface = Interface()
    routes: tuple[Route, ...] = ()
    rules: tuple[Rule, ...] = ()
    neighbors: tuple[Neighbor, ...] = ()
    ethtool: Ethtool | None = None
    ipam: Ipam | None = None
    vf: Vf | None = None
