"""What a Service asks of nicbus, or what is wrong with it. The controller and commands agree."""

import difflib
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from nicbus.base.text import some
from nicbus.config.faults import show
from nicbus.config.sections.class_options import network_of_class
from nicbus.kube.device_classes import DeviceClass
from nicbus.kube.endpoints import INTERFACE, MANAGED_BY, NETWORK, SELECTOR, Service, ServiceSlice
from nicbus.kube.labels import LabelSelector, is_label_value, parse_selector
from nicbus.networks.classes import config_of

# Every slice repeats the Service's labels and ports, and every pod meets its selector.
MAX_LABELS, MAX_PORTS, MAX_SELECTOR_TERMS = 64, 100, 32
_MAX_INTERFACE_BYTES = 15
_MOST_SUGGESTIONS = 100  # Classes that are searched for a name like an unknown one.
_MAKE_ANEW = "then delete the Service and make it anew"
_KUBERNETES = "endpointslice-controller.k8s.io"
OF_KUBERNETES = f"{MANAGED_BY}={_KUBERNETES}"  # Selects the slices that its controller wrote.


class Selection(NamedTuple):
    network: str
    interface: str  # Empty for all of a pod's interfaces on the network.
    selector: LabelSelector


class ServiceFault(NamedTuple):
    path: tuple[str, ...]  # The keys that lead to the field at fault.
    message: str


def is_meant_for_nicbus(service: Service) -> bool:
    labels, notes = service.metadata.labels, service.metadata.annotations
    has_annotation = any(v is not None for v in (notes.network, notes.selector, notes.interface))
    return has_annotation or not labels.keys().isdisjoint((NETWORK, SELECTOR, INTERFACE))


def selection_of(service: Service) -> Selection:
    """Only for a Service that has no faults."""
    labels, annotations = service.metadata.labels, service.metadata.annotations
    interface = annotations.interface or labels.get(INTERFACE, "")
    return Selection(labels[NETWORK], interface, parse_selector(annotations.selector or ""))


def faults_of(service: Service) -> list[ServiceFault]:
    """A Service that has any gets no endpoints."""
    return [
        *_label_faults(service),
        *_selector_faults(service),
        *_interface_faults(service),
        *_spec_faults(service),
    ]


def networks_by_class(classes: Iterable[DeviceClass]) -> dict[str, str]:
    named = {c.metadata.name: config_of(c.spec.config).network for c in classes}
    return {name: network or network_of_class(name) for name, network in named.items()}


def unknown_network(network: str, by_class: Mapping[str, str]) -> str:
    """What to write if no class is on this network. Empty if one is."""
    if network in by_class.values():
        return ""
    known = sorted(set(itertools.islice(by_class.values(), _MOST_SUGGESTIONS)))
    start = f"no DeviceClass is on network {show(network)}"
    if network in by_class:
        named = by_class[network]
        return f"{start}: class {network} names its network, so write {NETWORK}: {named}"
    if near := difflib.get_close_matches(network, known, n=1):
        return f"{start}: did you mean {NETWORK}: {near[0]}?"
    choices = f", such as {some(known)}" if known else ""
    return f"{start}: write a class's `network`, or the name of a class that has none{choices}"


def leftover_slices(service: Service, slices: Iterable[ServiceSlice]) -> str:
    """What to do if Kubernetes' slices have outlived the Service's spec.selector. Else empty."""
    names = sorted(
        stored.metadata.name
        for stored in slices
        if stored.endpoints
        and stored.metadata.labels.get(MANAGED_BY) == _KUBERNETES
        and any(owner.uid == service.metadata.uid for owner in stored.metadata.owner_references)
    )
    if not names:
        return ""
    return (
        "its name also gives the eth0 addresses that its pods had when spec.selector was removed, "
        f"as Kubernetes keeps EndpointSlice {some(names)}: delete the Service and make it anew"
    )


def _label_faults(service: Service) -> Iterator[ServiceFault]:
    labels, path = service.metadata.labels, ("metadata", "labels", NETWORK)
    if len(labels) > MAX_LABELS:
        yield ServiceFault(path[:2], f"it has more than {MAX_LABELS} labels: remove some")
    if NETWORK in labels:
        if not (labels[NETWORK] and is_label_value(labels[NETWORK])):
            message = f"label {NETWORK} is {show(labels[NETWORK])}: write a network's name"
            yield ServiceFault(path, message)
    elif service.metadata.annotations.network is not None:
        message = f"{NETWORK} is an annotation, which nicbus does not see: make it a label"
        yield ServiceFault(("metadata", "annotations", NETWORK), message)
    else:
        yield ServiceFault(path, f"it names no network: add the label {NETWORK}: NAME")


def _selector_faults(service: Service) -> Iterator[ServiceFault]:
    text, path = service.metadata.annotations.selector, ("metadata", "annotations", SELECTOR)
    if service.spec.selector:
        terms = ",".join(f"{key}={value}" for key, value in sorted(service.spec.selector.items()))
        instead = "" if text else f' and write the annotation {SELECTOR}: "{terms}"'
        # Kubernetes keeps the slices of a Service whose selector is removed.
        yield ServiceFault(
            ("spec", "selector"),
            "it has spec.selector, so Kubernetes gives it the pods' eth0 addresses: remove that"
            f"{instead}, {_MAKE_ANEW}",
        )
    if not (text and text.strip()):
        if not service.spec.selector:
            yield ServiceFault(
                path, f'it selects no pods: write an annotation such as {SELECTOR}: "app=web"'
            )
        return
    try:
        if len(parse_selector(text).match_expressions) > MAX_SELECTOR_TERMS:
            raise ValueError(f"it has more than {MAX_SELECTOR_TERMS} terms")
    except ValueError as error:
        message = f'{SELECTOR} is not valid: {error}. Write it as for kubectl -l, like "app=web"'
        yield ServiceFault(path, message)


def _interface_faults(service: Service) -> Iterator[ServiceFault]:
    label, annotation = (
        service.metadata.labels.get(INTERFACE),
        service.metadata.annotations.interface,
    )
    path = ("metadata", "labels" if annotation is None else "annotations", INTERFACE)
    if (name := label if annotation is None else annotation) is None:
        return
    is_short = 0 < len(name.encode(errors="replace")) <= _MAX_INTERFACE_BYTES
    if not is_short or any(character.isspace() or character in "/:,{}" for character in name):
        message = f"{INTERFACE} is {show(name)}: write one interface's name in the pods, like net1"
        yield ServiceFault(path, message)
    elif label not in (None, name):
        yield ServiceFault(path, f"the label and the annotation {INTERFACE} differ: keep one")


def _spec_faults(service: Service) -> Iterator[ServiceFault]:
    spec = service.spec
    why = "nicbus gives names on a claimed network, and no virtual address"
    if spec.type not in ("", "ClusterIP"):
        remedy = f"remove spec.type and write clusterIP: None, {_MAKE_ANEW}"
        yield ServiceFault(("spec", "type"), f"its type is {show(spec.type)}, but {why}: {remedy}")
    elif "None" not in (spec.cluster_ip, *spec.cluster_ips):
        message = f"it has a cluster IP, but {why}: write clusterIP: None, {_MAKE_ANEW}"
        yield ServiceFault(("spec", "clusterIP"), message)
    if len(spec.ports) > MAX_PORTS:
        yield ServiceFault(("spec", "ports"), f"it has more than {MAX_PORTS} ports: split it")
