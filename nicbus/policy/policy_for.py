"""Which interfaces the annotation `policy-for` names.

An entry is a network's name, or the name of a NetworkAttachmentDefinition. The second stands for
the classes that `nicbus convert` makes of that definition.
"""

from nicbus.config.sections.class_options import network_of_class
from nicbus.kube.names import is_dns_label, is_dns_subdomain
from nicbus.kube.network_policies import POLICY_FOR

NO_ENTRIES = f"it applies to no network: name one in the annotation {POLICY_FOR}"


def entries_of(annotation: str) -> list[str]:
    return [entry for part in annotation.split(",") if (entry := "".join(part.split()))]


def is_well_formed(entry: str) -> bool:
    namespace, slash, name = entry.rpartition("/")
    return is_dns_subdomain(name) and (not slash or is_dns_label(namespace))


def class_of(namespace: str, name: str) -> str:
    """The class that `convert` makes of a NetworkAttachmentDefinition."""
    return name if namespace in ("", "default") else f"{namespace}.{name}"


def names_meant_by(entry: str, own_namespace: str) -> frozenset[str]:
    """A definition whose file had no namespace became a class with its bare name."""
    if not is_well_formed(entry):
        return frozenset()
    namespace, _, name = entry.rpartition("/")
    if namespace in ("", own_namespace):
        return frozenset({name, class_of(own_namespace, name)})
    return frozenset({class_of(namespace, name)})


def names_in(annotation: str, own_namespace: str) -> frozenset[str]:
    entries = entries_of(annotation)
    return frozenset(name for entry in entries for name in names_meant_by(entry, own_namespace))


def names_of_interface(network: str, device_class: str) -> frozenset[str]:
    """The names by which a policy can mean an interface."""
    return frozenset({network, device_class, network_of_class(device_class)}) - {""}
