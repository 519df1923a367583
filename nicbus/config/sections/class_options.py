"""The keys that only a class has: its network, its users, and how strictly its claims are held.

They configure no interface.
"""

from collections.abc import Iterator
from typing import Any

from nicbus.config import lists, value_types
from nicbus.config.faults import Fault
from nicbus.config.forms import MAX_ITEMS, Flag, ListOf
from nicbus.config.setting import S, Section, Setting, T

FOR_A_CLASS = "leave it out, as it is for a DeviceClass's config"
# `nicbus convert` makes these of a class, for the pods whose annotation overrides their network.
_SECOND_CLASSES = (".own-addresses", ".own-routes", ".own-settings")


def network_of_class(name: str) -> str:
    """The network of a class that names none."""
    return name.rpartition(".")[0] if name.endswith(_SECOND_CLASSES) else name


class ClassOption(Setting[T]):
    def from_provider(self, layer: S) -> S:
        unsaid: Any = None
        return self.replaced(layer, unsaid)

    def claim_faults(self, layer: Section, of_class: Section) -> Iterator[Fault]:
        if self.of(layer) is not None:
            yield self.fault(layer, FOR_A_CLASS)


class _Namespaces(ClassOption[tuple[str, ...] | None]):
    counts_when_empty = True  # `[]` closes the class to all, as when it is being retired.


#: @field final: By default a class is final. A claim may set what its class left unsaid, and may
#: repeat what the class says. Anything else is refused, and the Event names the field. A class can
#: have one config that binds and another, with `final: false`, that gives defaults. Under a final
#: class, a claim may not:
#:
#: - give a field another value, even under another name such as a sysctl or an ethtool alias;
#: - choose another `interface.type`, or another source of addresses, or add addresses;
#: - send the class's destinations another way, by a more specific route, a rule, a VRF or a default
#:   route;
#: - give one of the class's neighbours or gateways another MAC;
#: - turn off `ipam.conflictDetection`, set a `proxy_arp` sysctl, or loosen `arpIgnore` or
#:   `arpAnnounce`.
#:
#: A class binds only its own interface, and a claim that is already prepared is not checked again.
FINAL: Setting[bool | None] = ClassOption(
    "final", Flag(), "In a class: false lets a claim change what this config says"
)
#: @field reserveSubnets: By default, on the devices that a class selects, these are given only
#: through that class:
#:
#: - each range's whole `subnet`, or with `fromLink` the link's subnet;
#: - the subnets of its `interface.addresses`;
#: - its gateways, and the name of its `profile`.
#:
#: A claim's own range may not overlap a class's range anywhere in its address space. Two classes
#: may have the same subnet, and classes on different named networks keep nothing from each other. A
#: class with DHCP does not know its subnet, so name that in `--reserved-subnets`.
#:
#: Inherited and leased addresses are not checked. If nicbus may not list the classes, or can't
#: evaluate a selector that decides the matter, the claim waits and its Event says why.
RESERVE_SUBNETS: Setting[bool | None] = ClassOption(
    "reserveSubnets", Flag(), "In a class: false lets any claim use its subnets and gateways"
)
#: @field network: A class that names none is on a network named after the class, and all such
#: networks share one address space. Give two classes different names only if no frame can pass
#: between their links. A running pod keeps the name that it started under.
NETWORK: Setting[str | None] = ClassOption(
    "network",
    value_types.NETWORK_NAME,
    "In a class: the network's name, which gives it an address space of its own",
    synonyms=("networkname",),
)
#: @field namespaces: `[]` allows none. Running pods are left alone. The scheduler does not read
#: this list, so a refused pod holds its device until it is deleted.
NAMESPACES = _Namespaces(
    "namespaces",
    ListOf(value_types.DNS_LABEL, MAX_ITEMS, lists.update_by(str)),
    "In a class: the only namespaces whose claims may use it",
    synonyms=("allowednamespaces",),
)


def namespace_faults(of_class: Section, name: str, namespace: str) -> Iterator[Fault]:
    """The class's other namespaces are not named, as a tenant reads this."""
    if (allowed := NAMESPACES.of(of_class)) is not None and namespace not in allowed:
        remedy = (
            f"DeviceClass {name} is not for that namespace: use another class, or have it added to "
            "`namespaces` in that class's config"
        )
        yield Fault("the claim's namespace", namespace, remedy)
