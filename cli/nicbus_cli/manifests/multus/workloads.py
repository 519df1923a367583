"""Changes a workload's pods from the annotation and extended resources to one claim."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from nicbus.config.multi_device import MAX_DEVICES
from nicbus_cli.manifests.loader import Map
from nicbus_cli.manifests.multus import annotation, claims
from nicbus_cli.manifests.multus.annotation import NETWORKS, Attachment
from nicbus_cli.manifests.multus.claims import Request
from nicbus_cli.manifests.multus.definitions import Networks
from nicbus_cli.manifests.multus.network import JsonObject, Network
from nicbus_cli.manifests.multus.source import Source
from nicbus_cli.manifests.objects import at, maps_at, maps_in, text_at

_DEFAULT_NETWORK = "v1.multus-cni.io/default-network"
_SERVER_FIELDS = ("uid", "resourceVersion", "creationTimestamp", "generation", "managedFields")
_STATUS_ANNOTATIONS = ("k8s.v1.cni.cncf.io/network-status", "k8s.v1.cni.cncf.io/networks-status")
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


@dataclass
class Template:
    name: str
    namespace: str
    requests: list[Request]


def _pods(body: object) -> Iterator[Map]:
    """Pods and pod templates, at any depth."""
    return (mapping for mapping in maps_in(body) if maps_at(mapping, "spec", "containers"))


def _containers(pod: Map) -> list[Map]:
    return maps_at(pod, "spec", "initContainers") + maps_at(pod, "spec", "containers")


def _ensure_map(holder: Map, key: str) -> Map:
    if not isinstance(inner := holder.get(key), Map):
        inner = holder[key] = Map(holder.line, [])
    return inner


def _append(holder: Map, key: str, item: object) -> None:
    """Append to a copy of the list, since a YAML alias may share the list with another object."""
    before = holder.get(key)
    holder[key] = [*(before if isinstance(before, list) else ()), item]


class Workloads:
    def __init__(self, networks: Networks) -> None:
        self._networks = networks
        self.templates: dict[tuple[str, str], Template] = {}
        self.reads_network_status = False
        self.of_resources: dict[str, Network] = {}  # For devices that pods take with no network.

    def convert(self, source: Source) -> list[Template]:
        """Change the document in place. Returns its pods' templates: none if it needs no change."""
        body = source.document.body
        pods = list(_pods(body))
        _report_operators(source, [at(pod, "metadata", "annotations") for pod in pods])
        templates = [template for pod in pods if (template := self._convert_pod(source, pod))]
        if templates and isinstance(body, Map):
            body.pop("status", None)
            for key in _SERVER_FIELDS:
                _ensure_map(body, "metadata").pop(key, None)
            _drop_annotations(body, _LAST_APPLIED, *_STATUS_ANNOTATIONS)
        return templates

    def _convert_pod(self, source: Source, pod: Map) -> Template | None:
        annotations = source.wrap(at(pod, "metadata", "annotations"))
        line = annotations.line(NETWORKS)
        if annotations.peek(_DEFAULT_NETWORK):
            annotations.lost(_DEFAULT_NETWORK, "nicbus leaves eth0 to the cluster's own network")
        if (attachments := annotation.read(source, annotations.get(NETWORKS), line)) is None:
            return None
        if attachments and at(pod, "spec", "hostNetwork") is True:
            source.warn(line, "left as it is: a pod on the host's network gets no other")
            return None
        requests, with_multus = self._requests(source, attachments)
        requests += self._take_resources(pod, requests)
        if sum(request.count for request in requests) > MAX_DEVICES:
            source.lost(line, f"a claim has at most {MAX_DEVICES} devices: split it in two")
        if not requests:
            return None
        template = self._template(source, requests)
        _drop_annotations(pod, NETWORKS)
        if with_multus:
            kept = [
                dict(attachment.raw) | {"interface": attachment.interface}
                for attachment in with_multus
            ]
            _ensure_map(_ensure_map(pod, "metadata"), "annotations")[NETWORKS] = json.dumps(kept)
        _add_claim(pod, template.name)
        paths = (text_at(mapping, "fieldPath") for mapping in maps_in(pod))
        self.reads_network_status |= any(
            key in path for path in paths for key in _STATUS_ANNOTATIONS
        )
        _replace_node_name(source, pod)
        _warn_of_replicas(source, line, requests)
        return template

    def _requests(
        self, source: Source, attachments: list[Attachment]
    ) -> tuple[list[Request], list[Attachment]]:
        """The pod's requests, and the attachments that stay with Multus."""
        requests, names = [], {"eth0", "lo"}
        for attachment in attachments:
            network = self._network(source, attachment)
            if attachment.interface in names:
                why = (
                    f"it stays with Multus, as the pod has another interface {attachment.interface}"
                )
                attachment.entry.lost("name", why)
            elif network.is_converted:
                requests.append(claims.request_for(attachment, network))
            else:
                attachment.entry.lost(
                    "name", "that network was not converted, so it stays with Multus"
                )
            names.add(attachment.interface)
        claims.settle_default_route(requests)
        kept: list[Request] = []
        for request in claims.join_bonds(requests):
            assert request.attachment is not None
            for fault in (faults := claims.faults(request, kept)):
                request.attachment.entry.lost("name", f"it stays with Multus, as {fault}")
            if not faults:
                kept.append(request)
        converted = [request.attachment for request in claims.with_bonds(kept)]
        return kept, [
            attachment
            for attachment in attachments
            if not any(attachment is other for other in converted)
        ]

    def _network(self, source: Source, attachment: Attachment) -> Network:
        namespace = attachment.namespace or source.document.namespace
        if network := self._networks.find(attachment.name, namespace):
            if (network.namespace or "default") != (namespace or "default"):
                attachment.entry.warn(
                    "name", f"taken to be {network.class_name}: one has no namespace"
                )
            return network
        network = Network(
            source, attachment.entry.line(), attachment.name, namespace, is_guess=True
        )
        if not namespace and (namespaces := self._networks.namespaces_of(attachment.name)):
            attachment.entry.lost(
                "name", f"it is in {', '.join(namespaces)}: give the workload a namespace"
            )
            network.is_guess = False
        else:
            attachment.entry.warn(
                "name",
                f"its definition was not given, so the claim names the class "
                f"{network.class_name} unseen: convert the two together",
            )
        return network

    def _take_resources(self, pod: Map, requests: list[Request]) -> list[Request]:
        """Remove the extended resources that the claim replaces.

        Returns requests for the devices that the pod asked for beyond those of its networks.
        """
        resources = self._networks.resources
        by_networks = Counter(filter(None, (request.network.resource for request in requests)))
        asked = Counter[str]()
        for container in _containers(pod):
            asked.update(
                _pop_resources(container, lambda name: name in by_networks or resources.find(name))
            )
        surplus = asked - by_networks
        return [
            Request(self.of_resource(name), count)
            for name, count in surplus.items()
            if resources.find(name)
        ]

    def of_resource(self, full_name: str) -> Network:
        resources = self._networks.resources
        resource = resources.find(full_name)
        assert resource is not None
        if resource.name not in self.of_resources:
            name = re.sub(r"[^a-z0-9]+", "-", resource.name.lower()).strip("-")[:200]
            network = Network(resource.source, resource.line, f"sriov.{name or 'vf'}")
            network.resource = full_name
            resources.apply(network)
            if not network.has_link:
                network.interface = {}
            self.of_resources[resource.name] = network
        return self.of_resources[resource.name]

    def _template(self, source: Source, requests: list[Request]) -> Template:
        document = source.document
        owner = document.name or text_at(document.body, "metadata", "generateName") or document.kind
        stem = re.sub(r"[^a-z0-9]+", "-", owner.lower())[:200].strip("-") + "-networks"
        names = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
        name = next(name for name in names if (document.namespace, name) not in self.templates)
        template = Template(name, document.namespace, requests)
        self.templates[document.namespace, name] = template
        return template


def _pop_resources(container: Map, is_replaced: Callable[[str], object]) -> dict[str, int]:
    """Remove these extended resources from the container, and return the amount of each."""
    if not isinstance(resources := container.get("resources"), Map):
        return {}
    resources = container["resources"] = _copy(resources)
    amounts = {}
    for side in ("requests", "limits"):
        if not isinstance(before := resources.get(side), Map):
            continue
        after = resources[side] = _copy(before)
        for name in filter(is_replaced, before):
            amount = str(after.pop(name))
            amounts[name] = int(amount) if re.fullmatch("[0-9]{1,4}", amount) else 1
        if before and not after:
            del resources[side]
    return amounts


def _copy(value: Map) -> Map:
    return Map(value.line, [(key, item, value.lines.get(key, 0)) for key, item in value.items()])


def _drop_annotations(holder: Map, *keys: str) -> None:
    if isinstance(annotations := at(holder, "metadata", "annotations"), Map):
        metadata = _ensure_map(holder, "metadata")
        annotations = metadata["annotations"] = _copy(annotations)
        for key in keys:
            annotations.pop(key, None)
        if not annotations:
            del metadata["annotations"]


def _add_claim(pod: Map, template: str) -> None:
    """Give the pod the claim. Every container lists it, so that none can start without it."""
    taken = {text_at(entry, "name") for entry in maps_at(pod, "spec", "resourceClaims")}
    names = itertools.chain(["networks"], (f"networks-{n}" for n in itertools.count(2)))
    name = next(name for name in names if name not in taken)
    for container in _containers(pod):
        resources = container["resources"] = _copy(_ensure_map(container, "resources"))
        _append(resources, "claims", {"name": name})
    entry = {"name": name, "resourceClaimTemplateName": template}
    _append(_ensure_map(pod, "spec"), "resourceClaims", entry)


def _replace_node_name(source: Source, pod: Map) -> None:
    """Only the scheduler allocates a claim, and it passes over a pod that names its node."""
    spec = _ensure_map(pod, "spec")
    if not (node := text_at(spec, "nodeName")):
        return
    source.warn(spec.lines["nodeName"], "nodeName is now a node affinity, so that a claim is made")
    del spec["nodeName"]
    term: JsonObject = {
        "matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]
    }
    affinity = _ensure_map(_ensure_map(spec, "affinity"), "nodeAffinity")
    affinity["requiredDuringSchedulingIgnoredDuringExecution"] = {"nodeSelectorTerms": [term]}


def _warn_of_replicas(source: Source, line: int, requests: list[Request]) -> None:
    document = source.document
    with_bonds = claims.with_bonds(requests)
    if any(request.network.addresses or "addresses" in request.interface for request in with_bonds):
        unshared = "fixed address"
    elif any(request.network.interface.get("type") == "VLAN" for request in with_bonds):
        unshared = "VLAN link"
    else:
        return
    replicas = at(document.body, "spec", "replicas")
    strategy = text_at(document.body, "spec", "strategy", "type")
    rolling = at(document.body, "spec", "strategy", "rollingUpdate", "maxSurge") not in (0, "0%")
    if isinstance(replicas, int) and replicas > 1:
        source.warn(line, f"its replicas have one {unshared}, so on one node only the first starts")
    elif document.kind == "Deployment" and rolling and strategy != "Recreate":
        why = f"a new pod waits for the old one's {unshared}: set strategy.type to Recreate"
        source.warn(line, why)


def _report_operators(source: Source, pod_annotations: list[object]) -> None:
    """Report uses of Multus outside a pod's annotations, as in an operator's own object."""
    why = "its operator asks Multus for the network: see whether it can give its pods a claim"
    for mapping in maps_in(source.document.body):
        if any(mapping is annotations for annotations in pod_annotations):
            continue
        keys = [key for key in (NETWORKS, _DEFAULT_NETWORK) if mapping.get(key)]
        if text_at(mapping, "multus", "networkName"):
            keys.append("multus")
        if mapping.get("provider") == "multus":
            keys.append("provider")
        for key in keys:
            if source.document.kind in ("Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob"):
                source.warn(mapping.lines[key], f"{key} does nothing outside the pod's template")
            else:
                source.lost(mapping.lines[key], f"{key} is not in a pod, and {why}")
