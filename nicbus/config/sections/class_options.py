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


FINAL: Setting[bool | None] = ClassOption(
    "final", Flag(), "In a class: false lets a claim change what this config says"
)
RESERVE_SUBNETS: Setting[bool | None] = ClassOption(
    "reserveSubnets", Flag(), "In a class: false lets any claim use its subnets and gateways"
)
NETWORK: Setting[str | None] = ClassOption(
    "network",
    value_types.NETWORK_NAME,
    "In a class: the network's name, which gives it an address space of its own",
    synonyms=("networkname",),
)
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
