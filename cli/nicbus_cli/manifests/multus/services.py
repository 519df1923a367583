"""Services that were made for multus-service become headless ones on the converted network.

multus-service gave a Service a cluster IP, and rules in each client pod that sent its ports on to
the pods' target ports. With nicbus the name gives the pods' own addresses, so no port is changed.
"""

import functools
from collections import defaultdict
from collections.abc import Sequence

from nicbus.config.faults import show
from nicbus.kube.endpoints import NETWORK, SELECTOR
from nicbus.kube.labels import is_label_key, is_label_value
from nicbus.networks.services import MAX_LABELS, MAX_PORTS, MAX_SELECTOR_TERMS
from nicbus_cli.manifests.loader import Map
from nicbus_cli.manifests.multus.definitions import Networks
from nicbus_cli.manifests.multus.network import JsonObject, Network, omit_empty
from nicbus_cli.manifests.multus.source import InputObject, Source
from nicbus_cli.manifests.objects import at, maps_at, maps_in, text_at

_PROXY_LABEL, _PROXY = "service.kubernetes.io/service-proxy-name", "multus-proxy"
_SERVICE_NETWORK = "k8s.v1.cni.cncf.io/service-network"
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_KEPT = ("publishNotReadyAddresses", "ipFamilies", "ipFamilyPolicy")
_KEPT_OF_PORT = ("name", "protocol", "appProtocol", "port", "targetPort")
_NO_PROXY = "nicbus gives names on a claimed network, and has no proxy"


class GivenPods:
    """The input's pods and pod templates, in which a Service's named ports are looked up."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = sources

    @functools.cached_property
    def _by_label(self) -> dict[tuple[str, str], list[tuple[str, Map, Map]]]:
        """The namespace, labels and spec of each."""
        by_label = defaultdict(list)
        for source in self._sources:
            for pod in maps_in(source.document.body):
                labels, spec = at(pod, "metadata", "labels"), pod.get("spec")
                if isinstance(labels, Map) and isinstance(spec, Map) and "containers" in spec:
                    for key, value in labels.items():
                        if isinstance(value, str):
                            by_label[key, value].append((source.document.namespace, labels, spec))
        return by_label

    def ports(self, namespace: str, selector: dict[str, str]) -> list[Map]:
        """Those of the selected pods. An empty namespace is left to kubectl, and matches any."""
        candidates = (self._by_label.get(label, []) for label in selector.items())
        return [
            port
            for its_namespace, labels, spec in min(candidates, key=len, default=[])
            if len({namespace, its_namespace} - {""}) < 2 and selector.items() <= labels.items()
            for container in maps_at(spec, "containers") + maps_at(spec, "initContainers")
            for port in maps_at(container, "ports")
        ]


def is_for_multus(source: Source) -> bool:
    """multus-service went by the label, and so left alone a Service with only its annotation."""
    document = source.document
    label = text_at(document.body, "metadata", "labels", _PROXY_LABEL)
    return document.kind == "Service" and label == _PROXY


def convert(source: Source, networks: Networks, pods: GivenPods) -> JsonObject | None:
    """None if it can't be converted whole."""
    document = source.document
    metadata, spec = (source.wrap(at(document.body, key)) for key in ("metadata", "spec"))
    labels, annotations = metadata.child("labels"), metadata.child("annotations")
    network, selector = _network_name(source, annotations, networks), _selector(spec)
    _check_address(source, spec)
    _check_ports(spec, pods.ports(document.namespace, selector))
    if len(list(labels)) > MAX_LABELS or len(selector) > MAX_SELECTOR_TERMS:
        limits = f"{MAX_LABELS} labels, and {MAX_SELECTOR_TERMS} in its selector"
        source.error(document.line, f"nicbus takes a Service with at most {limits}")
    if source.errors:
        return None
    text = ",".join(f"{key}={value}" for key, value in selector.items())
    ports = [
        {key: port[key] for key in _KEPT_OF_PORT if key in port}
        for port in maps_at(document.body, "spec", "ports")
    ]
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": omit_empty(
            name=document.name,
            namespace=document.namespace,
            labels=_without(source, "labels", _PROXY_LABEL) | {NETWORK: network},
            annotations=_without(source, "annotations", _SERVICE_NETWORK, _LAST_APPLIED)
            | {SELECTOR: text},
        ),
        "spec": omit_empty(clusterIP="None", ports=ports, **{k: spec.peek(k) for k in _KEPT}),
    }


def _without(source: Source, part: str, *keys: str) -> JsonObject:
    entries = at(source.document.body, "metadata", part)
    return {k: v for k, v in entries.items() if k not in keys} if isinstance(entries, Map) else {}


def _network_name(source: Source, annotations: InputObject, networks: Networks) -> str:
    if not (reference := annotations.text(_SERVICE_NETWORK)):
        source.error(annotations.line(), f"it names no network in {_SERVICE_NETWORK}")
        return ""
    line = annotations.line(_SERVICE_NETWORK)
    namespace, _, name = reference.rpartition("/")
    namespace = namespace or source.document.namespace
    if (network := networks.find(name, namespace)) is None:
        network = Network(source, line, name, namespace)
        why = f"its class is taken to be {show(network.class_name)}"
        source.guess(line, f"network {show(reference)} was not given, so {why}")
    elif not network.is_converted:
        source.error(line, f"left as it is, since network {show(reference)} stays with Multus")
    network_name = str(network.config.get("network") or network.class_name)
    if not (network_name and is_label_value(network_name)):
        why = "give its class a shorter `network`, and write the Service by hand"
        source.error(line, f"the network's name, {show(network_name)}, can't be a label: {why}")
    return network_name


def _selector(spec: InputObject) -> dict[str, str]:
    given = spec.peek("selector")
    if not (isinstance(given, Map) and given):
        why = "it has no selector, so its EndpointSlices are another program's: leave it out"
        spec.source.error(spec.line("selector"), why)
        return {}
    for key, value in given.items():
        if not (isinstance(value, str) and is_label_key(key) and is_label_value(value)):
            why = "that is no label. A number or a boolean needs quotes"
            spec.source.error(given.lines[key], f"it selects {show(key)}: {show(value)}, but {why}")
    return {key: value for key, value in given.items() if isinstance(value, str)}


def _check_address(source: Source, spec: InputObject) -> None:
    if spec.text("type") not in ("", "ClusterIP"):
        spec.lost("type", f"{_NO_PROXY} that could be reached from outside")
    if spec.peek("externalIPs"):
        spec.lost("externalIPs", _NO_PROXY)
    if spec.text("sessionAffinity") == "ClientIP":
        spec.lost("sessionAffinity", f"{_NO_PROXY}, so each client chooses its pod")
    # In an object that was read from a cluster, the API server may have chosen the address.
    is_from_cluster = text_at(source.document.body, "metadata", "uid")
    if (address := spec.text("clusterIP")) not in ("", "None") and not is_from_cluster:
        spec.lost("clusterIP", f"{_NO_PROXY}, so its clients must use its name")
    elif address != "None":
        source.lost(
            spec.line(),
            "it becomes headless: its name gives the pods' addresses, and there is no cluster IP "
            "or _SERVICE_HOST variable. Delete the old Service before you apply this one",
        )


def _check_ports(spec: InputObject, declared: list[Map]) -> None:
    if len(ports := spec.children("ports")) > MAX_PORTS:
        spec.source.error(spec.line("ports"), f"nicbus takes at most {MAX_PORTS} ports")
    for port in ports[:MAX_PORTS]:
        number, target = port.number("port"), port.peek("targetPort")
        targets = [target or number]
        if target and isinstance(target, str):
            targets = [p.get("containerPort") for p in declared if p.get("name") == target]
        if not targets:
            port.lost("targetPort", f"no given pod has that port, so it may not be {number}")
        elif other := next((each for each in targets if each != number), None):
            port.lost("targetPort", f"{_NO_PROXY}, so clients must use {show(other)}, not {number}")
