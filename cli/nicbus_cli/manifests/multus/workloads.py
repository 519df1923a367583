"""Changes a workload's pods from the annotation and extended resources to one claim."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from nicbus.config.multi_device import MAX_DEVICES
from nicbus_cli.manifests.multus import annotation, claims
from nicbus_cli.manifests.multus.annotation import NETWORKS, Attachment
from nicbus_cli.manifests.multus.claims import Request
from nicbus_cli.manifests.multus.definitions import Networks
from nicbus_cli.manifests.multus.network import Network, Plain
from nicbus_cli.manifests.multus.source import Source
from nicbus_cli.manifests.objects import at, maps_at, maps_in, text_at
from nicbus_cli.manifests.reading import Map

_OF_MULTUS = (NETWORKS, "v1.multus-cni.io/default-network")
_OF_THE_SERVER = ("uid", "resourceVersion", "creationTimestamp", "generation", "managedFields")
_STALE = (
    "kubectl.kubernetes.io/last-applied-configuration",
    "k8s.v1.cni.cncf.io/network-status",
    "k8s.v1.cni.cncf.io/networks-status",
)


@dataclass
class Template:
    name: str
    namespace: str
    requests: list[Request]


def _pods(body: object) -> Iterator[Map]:
    """Pods and pod templates, at any depth."""
    return (one for one in maps_in(body) if maps_at(one, "spec", "containers"))


def _containers(pod: Map) -> list[Map]:
    return maps_at(pod, "spec", "initContainers") + maps_at(pod, "spec", "containers")


def _inner(holder: Map, key: str) -> Map:
    if not isinstance(inner := holder.get(key), Map):
        inner = holder[key] = Map(holder.line, [])
    return inner


def _append(holder: Map, key: str, item: object) -> None:
    """To a list of its own: an alias may share the one that it has."""
    before = holder.get(key)
    holder[key] = [*(before if isinstance(before, list) else ()), item]


class Workloads:
    def __init__(self, networks: Networks) -> None:
        self._networks = networks
        self.templates: dict[tuple[str, str], Template] = {}
        self.reads_network_status = False
        self.of_resources: dict[str, Network] = {}  # For devices that pods take with no network.

    def convert(self, source: Source) -> list[Template]:
        """Changes the document. With no template, it needs no change."""
        body = source.document.body
        pods = list(_pods(body))
        _report_others(source, [at(pod, "metadata", "annotations") for pod in pods])
        made = [one for pod in pods if (one := self._convert_pod(source, pod))]
        if made and isinstance(body, Map):
            body.pop("status", None)
            for key in _OF_THE_SERVER:
                _inner(body, "metadata").pop(key, None)
            _drop_annotations(body, *_STALE)
        return made

    def _convert_pod(self, source: Source, pod: Map) -> Template | None:
        notes = source.settings(at(pod, "metadata", "annotations"))
        line = notes.line(NETWORKS)
        if notes.peek(_OF_MULTUS[1]):
            notes.lost(_OF_MULTUS[1], "nicbus leaves eth0 to the cluster's own network")
        if (attachments := annotation.read(source, notes.get(NETWORKS), line)) is None:
            return None
        if attachments and at(pod, "spec", "hostNetwork") is True:
            source.warn(line, "left as it is: a pod on the host's network gets no other")
            return None
        requests, left = self._requests(source, attachments)
        requests += self._take_resources(pod, requests)
        if sum(one.count for one in requests) > MAX_DEVICES:
            source.lost(line, f"a claim has at most {MAX_DEVICES} devices: split it in two")
        if not requests:
            return None
        template = self._template(source, requests)
        _drop_annotations(pod, NETWORKS)
        if left:
            kept = [dict(one.raw) | {"interface": one.interface} for one in left]
            _inner(_inner(pod, "metadata"), "annotations")[NETWORKS] = json.dumps(kept)
        _add_claim(pod, template.name)
        paths = (text_at(one, "fieldPath") for one in maps_in(pod))
        self.reads_network_status |= any(key in path for path in paths for key in _STALE[1:])
        _schedule(source, pod)
        _warn_of_replicas(source, line, requests)
        return template

    def _requests(
        self, source: Source, attachments: list[Attachment]
    ) -> tuple[list[Request], list[Attachment]]:
        """And the attachments that stay with Multus."""
        requests, names = [], {"eth0", "lo"}
        for one in attachments:
            network = self._network(source, one)
            if one.interface in names:
                why = f"it stays with Multus, as the pod has another interface {one.interface}"
                one.given.lost("name", why)
            elif network.is_converted:
                requests.append(claims.requested(one, network))
            else:
                one.given.lost("name", "that network was not converted, so it stays with Multus")
            names.add(one.interface)
        claims.settle_default_route(requests)
        kept: list[Request] = []
        for request in claims.join_bonds(requests):
            assert request.attachment is not None
            for fault in (faults := claims.faults(request, kept)):
                request.attachment.given.lost("name", f"it stays with Multus, as {fault}")
            kept += [] if faults else [request]
        done = [one.attachment for one in claims.with_bonds(kept)]
        return kept, [one for one in attachments if not any(one is other for other in done)]

    def _network(self, source: Source, one: Attachment) -> Network:
        namespace = one.namespace or source.document.namespace
        if network := self._networks.find(one.name, namespace):
            if (network.namespace or "default") != (namespace or "default"):
                one.given.warn("name", f"taken to be {network.class_name}: one has no namespace")
            return network
        network = Network(source, one.given.line(), one.name, namespace, is_guess=True)
        if not namespace and (several := self._networks.namespaces_of(one.name)):
            one.given.lost("name", f"it is in {', '.join(several)}: give the workload a namespace")
            network.is_guess = False
        else:
            one.given.warn(
                "name",
                f"its definition was not given, so the claim names the class "
                f"{network.class_name} unseen: convert the two together",
            )
        return network

    def _take_resources(self, pod: Map, requests: list[Request]) -> list[Request]:
        """Remove those that the claim replaces. Returns requests for what no network takes."""
        by_networks = Counter(one.network.resource for one in requests if one.network.resource)
        resources, asked = self._networks.resources, Counter[str]()
        for container in _containers(pod):
            own = container.get("resources")
            if not isinstance(own, Map):
                continue
            own = container["resources"] = _copy(own)
            amounts = {}
            for side in ("requests", "limits"):
                if isinstance(before := own.get(side), Map):
                    listed = own[side] = _copy(before)
                    for name in [
                        one for one in listed if one in by_networks or resources.find(one)
                    ]:
                        amount = str(listed.pop(name))
                        amounts[name] = int(amount) if re.fullmatch("[0-9]{1,4}", amount) else 1
                    if before and not listed:
                        del own[side]
            asked.update(amounts)
        surplus = ((name, n) for name, n in (asked - by_networks).items() if resources.find(name))
        return [Request(self.of_resource(name), count) for name, count in surplus]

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
        name = next(one for one in names if (document.namespace, one) not in self.templates)
        made = self.templates[document.namespace, name] = Template(
            name, document.namespace, requests
        )
        return made


def _copy(value: Map) -> Map:
    return Map(value.line, [(key, one, value.lines.get(key, 0)) for key, one in value.items()])


def _drop_annotations(holder: Map, *keys: str) -> None:
    if isinstance(notes := at(holder, "metadata", "annotations"), Map):
        metadata = _inner(holder, "metadata")
        notes = metadata["annotations"] = _copy(notes)
        for key in keys:
            notes.pop(key, None)
        if not notes:
            del metadata["annotations"]


def _add_claim(pod: Map, template: str) -> None:
    """Every container lists it, so that none can start without it."""
    taken = {text_at(one, "name") for one in maps_at(pod, "spec", "resourceClaims")}
    names = itertools.chain(["networks"], (f"networks-{n}" for n in itertools.count(2)))
    name = next(one for one in names if one not in taken)
    for container in _containers(pod):
        resources = container["resources"] = _copy(_inner(container, "resources"))
        _append(resources, "claims", {"name": name})
    entry = {"name": name, "resourceClaimTemplateName": template}
    _append(_inner(pod, "spec"), "resourceClaims", entry)


def _schedule(source: Source, pod: Map) -> None:
    """Only the scheduler allocates a claim, and it passes over a pod that names its node."""
    spec = _inner(pod, "spec")
    if not (node := text_at(spec, "nodeName")):
        return
    source.warn(spec.lines["nodeName"], "nodeName is now a node affinity, so that a claim is made")
    del spec["nodeName"]
    term: Plain = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    affinity = _inner(_inner(spec, "affinity"), "nodeAffinity")
    affinity["requiredDuringSchedulingIgnoredDuringExecution"] = {"nodeSelectorTerms": [term]}


def _warn_of_replicas(source: Source, line: int, requests: list[Request]) -> None:
    document = source.document
    every = claims.with_bonds(requests)
    if any(one.network.addresses or "addresses" in one.interface for one in every):
        single = "fixed address"
    elif any(one.network.interface.get("type") == "VLAN" for one in every):
        single = "VLAN link"
    else:
        return
    replicas = at(document.body, "spec", "replicas")
    strategy = text_at(document.body, "spec", "strategy", "type")
    rolling = at(document.body, "spec", "strategy", "rollingUpdate", "maxSurge") not in (0, "0%")
    if isinstance(replicas, int) and replicas > 1:
        source.warn(line, f"its replicas have one {single}, so on one node only the first starts")
    elif document.kind == "Deployment" and rolling and strategy != "Recreate":
        why = f"a new pod waits for the old one's {single}: set strategy.type to Recreate"
        source.warn(line, why)


def _report_others(source: Source, of_pods: list[object]) -> None:
    """Uses of Multus by an operator's own object."""
    why = "its operator asks Multus for the network: see whether it can give its pods a claim"
    for found in maps_in(source.document.body):
        if any(found is one for one in of_pods):
            continue
        keys = [key for key in _OF_MULTUS if found.get(key)]
        keys += ["multus"] * bool(text_at(found, "multus", "networkName"))
        keys += ["provider"] * (found.get("provider") == "multus")
        for key in keys:
            if source.document.kind in ("Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob"):
                source.warn(found.lines[key], f"{key} does nothing outside the pod's template")
            else:
                source.lost(found.lines[key], f"{key} is not in a pod, and {why}")
