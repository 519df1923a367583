"""`interface.bond`: a bond in the pod, whose ports are several of a claim's devices."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal, get_args

from msgspec.structs import replace

from nicbus.config import value_types
from nicbus.config.faults import Fault
from nicbus.config.fields import Synonyms, fields_of
from nicbus.config.forms import Choice, Object, Whole
from nicbus.config.sections import addressing
from nicbus.config.sections.addressing import ADDRESSES, DHCP, PROFILE
from nicbus.config.sections.default_route import DEFAULT_ROUTE
from nicbus.config.sections.ipam import IPAM
from nicbus.config.sections.ipvlan import NEEDS_OWN_MAC
from nicbus.config.sections.link import HARDWARE_ADDR, MTU, NAME, NAME_SYNONYMS
from nicbus.config.sections.link_type import type_of
from nicbus.config.sections.routes import ROUTES
from nicbus.config.sections.vrf import VRF
from nicbus.config.setting import S, Section, Setting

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

_DEFAULT_MIIMON_MS = 100
# The keys of a config that are about the port. The rest are about the bond.
_PORT_KEYS = ("interface", "ethtool", "vf", "env", "rdma")


def _word_or_number(words: Any) -> Choice:
    choices = get_args(words)
    return Choice(*choices, aliases={str(number): word for number, word in enumerate(choices)})


class Bond(Section, frozen=True):
    name: Annotated[
        str, value_types.LINK_NAME, "The bond's name in the pod", Synonyms(*NAME_SYNONYMS)
    ]
    mode: Annotated[
        BondMode | None, _word_or_number(BondMode), "How the ports share the traffic"
    ] = None
    miimon: Annotated[
        int | None, Whole(0, 60_000, unit="milliseconds"), "Time between looks at the carriers"
    ] = None
    #: @field interface.bond.failOverMac: VFs that may not change their MAC need `active`.
    fail_over_mac: Annotated[
        FailOverMac | None,
        _word_or_number(FailOverMac),
        "Which MAC a port has after a failover; none by default",
    ] = None
    xmit_hash_policy: Annotated[
        HashPolicy | None,
        _word_or_number(HashPolicy),
        "What chooses a packet's port; layer2 by default",
    ] = None
    lacp_rate: Annotated[
        LacpRate | None, _word_or_number(LacpRate), "The rate of LACP, for 802.3ad; slow by default"
    ] = None


class _Bond(Setting[Bond | None]):
    def conflicts(self, config: Section) -> Iterator[Fault]:
        if not (bond := self.of(config)):
            return
        if type_of(config) == "IPVLAN":
            yield self.fault(config, NEEDS_OWN_MAC)
        vrf = VRF.of(config)
        if bond.name and bond.name in (NAME.of(config), vrf and vrf.name):
            remedy = "use a name other than its port's interface.name and its VRF's"
            yield Fault("interface.bond.name", bond.name, remedy)

    def missing(self, config: Section) -> Iterator[Fault]:
        if (bond := self.of(config)) and bond.lacp_rate == "fast" and bond.mode != "802.3ad":
            yield Fault("interface.bond.lacpRate", "fast", "leave it out, or use mode 802.3ad")

    def with_defaults(self, config: S) -> S:
        if not (bond := self.of(config)):
            return config
        miimon = _DEFAULT_MIIMON_MS if bond.miimon is None else bond.miimon
        mode = bond.mode or "active-backup"
        return self.replaced(config, replace(bond, mode=mode, miimon=miimon))

    def joint_interface(self, config: Section) -> str | None:
        bond = self.of(config)
        return bond.name if bond else None

    def request_conflicts(self, configs: Mapping[str, Section]) -> Iterator[Fault]:
        first_requests: dict[str, str] = {}
        for request, config in configs.items():
            if not (bond := self.of(config)):
                continue
            first = first_requests.setdefault(bond.name, request)
            if _agreed_by_ports(config) != _agreed_by_ports(configs[first]):
                remedy = (
                    f"requests {first} and {request} are its ports, and differ in the bond's "
                    "settings, addresses, routes or MTU: give them one config"
                )
                yield Fault("interface.bond.name", bond.name, remedy)


#: @field interface.bond: A claim's devices whose configs name the same bond become its ports. The
#: addresses and routes go on the bond, and `interface.name` names each port. One working port is
#: enough for the pod to start. The node needs the `bonding` module.
#: [bond.yaml](../../k8s/examples/bond.yaml) is an example.
BOND = _Bond("interface.bond", Object(Bond), "A bond in the pod, of which this is a port")


def _agreed_by_ports(config: Section) -> list[object]:
    settings = (BOND, MTU, VRF, ADDRESSES, IPAM, PROFILE, ROUTES, DEFAULT_ROUTE)
    return [bool(DHCP.of(config)), *(setting.of(config) for setting in settings)]


def assign_ports(configs: Sequence[S]) -> list[tuple[S, bool]]:
    """For each of a claim's devices in order: its config, and whether it is a further port.

    A bond's first port brings the bond's addresses, routes and checks. A further port keeps only
    what it needs to be a port.
    """
    begun: set[str] = set()
    assigned = []
    for config in configs:
        bond = BOND.of(config)
        is_further_port = bond is not None and bond.name in begun
        assigned.append((_as_further_port(config) if is_further_port else config, is_further_port))
        if bond:
            begun.add(bond.name)
    return assigned


def _as_further_port(config: S) -> S:
    fields = fields_of(type(config))
    kept = (fields[key].attribute for key in _PORT_KEYS)
    port = type(config)(**{attribute: getattr(config, attribute) for attribute in kept})
    return HARDWARE_ADDR.replaced(addressing.unnumbered(port), None)
