"""Changes a workload's pods from the annotation and extended resources to one claim."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from nicbus.config.multi_device import MAX_DEVICES
from nicbus_cli.manifests.loader import Map
from nicbus_cli.manifests.multus import annotation, claims, elsewhere, nodes
from nicbus_cli.manifests.multus.annotation import DEFAULT_NETWORK, NETWORKS, Attachment
from nicbus_cli.manifests.multus.definitions import Networks
from nicbus_cli.manifests.multus.network import Network
from nicbus_cli.manifests.multus.requests import Request, request_for
from nicbus_cli.manifests.multus.resources import variable_name
from nicbus_cli.manifests.multus.source import InputObject, Source
from nicbus_cli.manifests.objects import at, maps_at, maps_in, text_at

_SERVER_FIELDS = ("uid", "resourceVersion", "creationTimestamp", "generation", "managedFields")
_STATUS_ANNOTATIONS = ("k8s.v1.cni.cncf.io/network-status", "k8s.v1.cni.cncf.io/networks-status")
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_LIMIT_ANNOTATIONS = ("kubernetes.io/ingress-bandwidth", "kubernetes.io/egress-bandwidth")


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
        """Change the document in place, and return its pods' templates.

        With none, the document is of no more use: it needs no change, or has to stay as it was.
        """
        body = source.document.body
        pods = [] if elsewhere.is_rendered_later(source.document) else list(_pods(body))
        elsewhere.report(source, [at(pod, "metadata", "annotations") for pod in pods])
        templates = [template for pod in pods if (template := self._convert_pod(source, pod))]
        if source.errors:
            for template in templates:
                del self.templates[template.namespace, template.name]
            return []
        if templates and isinstance(body, Map):
            paths = [text_at(mapping, "fieldPath") for mapping in maps_in(body)]
            self.reads_network_status |= any(
                key in path for path in paths for key in _STATUS_ANNOTATIONS
            )
            body.pop("status", None)
            for key in _SERVER_FIELDS:
                _ensure_map(body, "metadata").pop(key, None)
            _drop_annotations(body, _LAST_APPLIED, *_STATUS_ANNOTATIONS)
        return templates

    def _convert_pod(self, source: Source, pod: Map) -> Template | None:
        annotations = source.wrap(at(pod, "metadata", "annotations"))
        line = annotations.line(NETWORKS)
        if annotations.peek(DEFAULT_NETWORK):
            annotations.error(DEFAULT_NETWORK, "nicbus leaves eth0 to the cluster's own network")
        if (attachments := annotation.read(source, annotations.get(NETWORKS), line)) is None:
            return None
        if attachments and at(pod, "spec", "hostNetwork") is True:
            source.warn(line, "left as it is: a pod on the host's network gets no other")
            return None
        requests = self._requests(source, attachments)
        _report_handed_on(annotations, pod, requests)
        _report_replicas(source, line, requests)
        if source.errors:
            return None
        requests += self._take_resources(source, pod, requests)
        if sum(request.count for request in requests) > MAX_DEVICES:
            source.error(line, f"a claim has at most {MAX_DEVICES} devices: split it in two")
        if not requests:
            return None
        template = self._template(source, requests)
        _drop_annotations(pod, NETWORKS)
        _add_claim(pod, template.name)
        _keep_to_its_nodes(source, pod, requests)
        return template

    def _requests(self, source: Source, attachments: list[Attachment]) -> list[Request]:
        requests, names = [], {"eth0", "lo"}
        for attachment in attachments:
            if attachment.interface in names:
                why = f"the pod has another interface {attachment.interface}"
                attachment.entry.error("name", why)
            elif network := self._network(source, attachment):
                requests.append(request_for(attachment, network))
            names.add(attachment.interface)
        claims.settle_default_route(requests)
        requests = claims.join_bonds(requests)
        claims.spread_sysctls(claims.with_bonds(requests))
        for position, request in enumerate(requests):
            assert request.attachment is not None
            for fault in claims.faults(request, requests[:position]):
                request.attachment.entry.error("name", f"can't convert it: {fault}")
        return requests

    def _network(self, source: Source, attachment: Attachment) -> Network | None:
        entry, namespace = attachment.entry, attachment.namespace or source.document.namespace
        if network := self._networks.find(attachment.name, namespace):
            if not network.is_converted:
                entry.error("name", "that network was not converted, so this stays with Multus")
                return None
            if (network.namespace or "default") != (namespace or "default"):
                lacking = "the workload" if network.namespace else "its definition"
                meant = network.namespace or namespace
                entry.guess(
                    "name",
                    f"{lacking} has no namespace, and is taken to be in {meant}: write that in, "
                    f"or use --namespace {meant} if all objects with none are there",
                )
            return network
        if not namespace and (namespaces := self._networks.namespaces_of(attachment.name)):
            entry.error("name", f"it is in {', '.join(namespaces)}: give the workload a namespace")
            return None
        network = Network(source, entry.line(), attachment.name, namespace, is_guess=True)
        entry.guess(
            "name",
            f"its definition was not given, so the claim names the class {network.class_name} "
            "unseen: convert the two together",
        )
        return network

    def _take_resources(self, source: Source, pod: Map, requests: list[Request]) -> list[Request]:
        """Remove the extended resources that the claim replaces.

        Returns requests for the devices that the pod asked for beyond those of its networks.
        """
        resources, asked = self._networks.given.resources, _resources_of(pod)
        by_networks = Counter(filter(None, (_resource_for(request, asked) for request in requests)))
        # A device plugin gives a resource one prefix, so its namesake is another plugin's.
        names = {full_name.rpartition("/")[2] for full_name in by_networks}
        replaced = [
            name
            for name in asked
            if name in by_networks or (resources.find(name) and name.split("/")[-1] not in names)
        ]
        for container in _containers(pod):
            _remove_resources(container, replaced)
        more = []
        for name, count in (asked - by_networks).items():
            if name not in replaced:
                continue
            if resources.find(name) and (network := self.of_resource(name)).is_converted:
                more.append(Request(network, count))
                _name_variable(more[-1], name)
            else:
                why = f"it asks for {count} more {name} than its networks use"
                source.error(pod.line, f"{why}, and no converted resource has that name")
        return more

    def of_resource(self, full_name: str) -> Network:
        resources = self._networks.given.resources
        resource = resources.find(full_name)
        assert resource is not None
        if resource.name not in self.of_resources:
            name = re.sub(r"[^a-z0-9]+", "-", resource.name.lower()).strip("-")[:200]
            network = Network(resource.source, resource.line, f"sriov.{name or 'vf'}")
            network.resource = f"{resource.prefix or 'intel.com'}/{resource.name}"
            if resource.is_converted:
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


def _resources_of(pod: Map) -> Counter[str]:
    """The extended resources that the pod gets. An init container's are used again after it."""
    at_once, most = Counter[str](), Counter[str]()
    init_containers = maps_at(pod, "spec", "initContainers")
    for position, container in enumerate(_containers(pod)):
        amounts = Counter[str]()
        for side in (at(container, "resources", "requests"), at(container, "resources", "limits")):
            for name, amount in side.items() if isinstance(side, Map) else ():
                if "/" in name:
                    text = str(amount)
                    amounts[name] = int(text) if re.fullmatch("[0-9]{1,4}", text) else 1
        most.update(dict.fromkeys(amounts, 0))  # So that an amount of 0 is removed too.
        for name, amount in (at_once + amounts).items():
            most[name] = max(most[name], amount)
        if position >= len(init_containers) or container.get("restartPolicy") == "Always":
            at_once += amounts
    return most


def _resource_for(request: Request, asked: Counter[str]) -> str:
    """The name by which the pod asks for the request's device. Empty if it has no resource."""
    network = request.network
    assert request.attachment is not None
    if network.other_resource and network.other_resource not in asked:
        why = f"its definition names {network.other_resource}: add that to a container's limits"
        request.attachment.entry.lost("name", why)
    if not network.has_any_prefix or network.resource in asked:
        return network.resource
    suffix = "/" + network.resource.rpartition("/")[2]
    namesakes = [name for name in asked if name.endswith(suffix)]
    if namesakes[1:]:
        request.attachment.entry.guess("name", f"its resource is taken to be {namesakes[0]}")
    full_name = namesakes[0] if namesakes else network.resource
    _name_variable(request, full_name)
    return full_name


def _name_variable(request: Request, full_name: str) -> None:
    """The device plugin's variable has the resource's prefix in it, which only the pod tells."""
    if full_name != request.network.resource:
        request.config["env"] = {variable_name(full_name): "{pciAddresses}"}


def _remove_resources(container: Map, names: list[str]) -> None:
    if not isinstance(resources := container.get("resources"), Map):
        return
    resources = container["resources"] = resources.copied()
    for side in ("requests", "limits"):
        if not isinstance(before := resources.get(side), Map):
            continue
        after = resources[side] = before.copied()
        for name in names:
            after.pop(name, None)
        if before and not after:
            del resources[side]


def _report_handed_on(annotations: InputObject, pod: Map, requests: list[Request]) -> None:
    """Multus hands the pod's own host ports and limits to each plugin that has the capability."""
    takes = {name for request in claims.with_bonds(requests) for name in request.network.takes}
    for key in filter(annotations.peek, _LIMIT_ANNOTATIONS if "bandwidth" in takes else ()):
        annotations.lost(key, "it now limits eth0 alone: put it in the network's `bandwidth` too")
    ports = (port for container in _containers(pod) for port in maps_at(container, "ports"))
    for port in ports if "portMappings" in takes else ():
        if port.get("hostPort"):
            annotations.source.lost(port.line, "a hostPort now leads to eth0 alone")


def _drop_annotations(holder: Map, *keys: str) -> None:
    if isinstance(annotations := at(holder, "metadata", "annotations"), Map):
        metadata = _ensure_map(holder, "metadata")
        annotations = metadata["annotations"] = annotations.copied()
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
        resources = container["resources"] = _ensure_map(container, "resources").copied()
        _append(resources, "claims", {"name": name})
    entry = {"name": name, "resourceClaimTemplateName": template}
    _append(_ensure_map(pod, "spec"), "resourceClaims", entry)


def _keep_to_its_nodes(source: Source, pod: Map, requests: list[Request]) -> None:
    spec = _ensure_map(pod, "spec")
    # An extended resource existed only on its policies' nodes, and a class knows no nodes.
    choices = {str(request.network.node_labels): request.network for request in requests}
    for network in choices.values():
        if network.node_labels:
            nodes.require(spec, list(map(nodes.label_term, network.node_labels)))
    if node := text_at(spec, "nodeName"):
        why = "nodeName is now a node affinity, as only the scheduler allocates a claim"
        source.warn(spec.lines["nodeName"], f"{why}: the pod must tolerate that node's taints")
        del spec["nodeName"]
        nodes.require(spec, [nodes.name_term(node)])


def _report_replicas(source: Source, line: int, requests: list[Request]) -> None:
    document = source.document
    with_bonds, report = claims.with_bonds(requests), source.lost
    if any(request.network.addresses or "addresses" in request.interface for request in with_bonds):
        unshared = "fixed address"
    elif any("hardwareAddr" in (each.network.interface | each.interface) for each in with_bonds):
        unshared = "fixed MAC"
    elif any(request.network.interface.get("type") == "VLAN" for request in with_bonds):
        unshared, report = "VLAN link", source.warn  # Under Multus too, a node has only one.
    else:
        return
    replicas = at(document.body, "spec", "replicas")
    strategy = text_at(document.body, "spec", "strategy", "type")
    rolling = at(document.body, "spec", "strategy", "rollingUpdate", "maxSurge") not in (0, "0%")
    if isinstance(replicas, int) and replicas > 1:
        report(line, f"its replicas have one {unshared}, so on one node only the first starts")
    elif document.kind == "Deployment" and rolling and strategy != "Recreate":
        why = f"a new pod waits for the old one's {unshared}: set strategy.type to Recreate"
        report(line, why)
