"""Uses of Multus that are not in a pod, which `convert` can only point at."""

from nicbus_cli.manifests.loader import Map
from nicbus_cli.manifests.multus.annotation import DEFAULT_NETWORK, NETWORKS
from nicbus_cli.manifests.multus.source import Source
from nicbus_cli.manifests.objects import Document, at, maps_in, text_at

_HELM = "convert the rendered output, as in `helm template ... | nicbus convert - NETWORKS.yaml`"
_KUSTOMIZE = "convert the rendered output, as in `kubectl kustomize ... | nicbus convert -`"
# The kinds from which a tool makes the objects. A values file has no kind.
_RENDERED_LATER = {
    **dict.fromkeys(("", "object", "HelmRelease", "HelmChart", "HelmChartConfig"), _HELM),
    **dict.fromkeys(("Application", "ApplicationSet"), _HELM),
    **dict.fromkeys(("Kustomization", "Component"), _KUSTOMIZE),
}
_WORKLOADS = ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Job", "CronJob")
_MARKS = (NETWORKS, DEFAULT_NETWORK, "k8s.v1.cni.cncf.io~1networks")  # The last is a JSON patch's.
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def is_rendered_later(document: Document) -> bool:
    """A manifest may lack its kind, but then it has a pod's `spec` and is no chart's values."""
    return document.kind in _RENDERED_LATER and not at(document.body, "spec", "containers")


def report(source: Source, pod_annotations: list[object]) -> None:
    document = source.document
    is_input = is_rendered_later(document)
    for mapping in maps_in(document.body):
        if any(mapping is annotations for annotations in pod_annotations):
            continue
        for key in _keys_that_use_multus(mapping, in_text=is_input or document.kind == "ConfigMap"):
            line = mapping.lines[key]
            if is_input or document.kind == "ConfigMap":
                advice = _RENDERED_LATER.get(document.kind, _HELM)
                tell = source.error if is_input else source.lost  # A ConfigMap may only name it.
                tell(line, f"{key} asks for Multus in a tool's input: {advice}")
            elif document.kind not in (*_WORKLOADS, "Pod"):
                why = "its operator asks Multus for the network"
                advice = "see whether it can give its pods a claim"
                source.error(line, f"{key} is not in a pod, and {why}: {advice}")
            elif pod_annotations:
                source.warn(line, f"{key} does nothing outside the pod's template")
            else:
                source.error(line, f"{key} is in a patch, which has no containers: {_KUSTOMIZE}")


def _keys_that_use_multus(mapping: Map, *, in_text: bool) -> list[str]:
    """With `in_text`, also the keys whose value is a manifest or values, written as text."""
    keys = [key for key in (NETWORKS, DEFAULT_NETWORK) if mapping.get(key)]
    if text_at(mapping, "multus", "networkName"):
        keys.append("multus")
    if mapping.get("provider") == "multus":
        keys.append("provider")
    if in_text:
        if mapping.get("kind") == "NetworkAttachmentDefinition":
            keys.append("kind")
        texts = (key for key in mapping if key not in (*keys, _LAST_APPLIED))
        keys += (key for key in list(texts) if _has_mark(text_at(mapping, key)))
    return keys


def _has_mark(text: str) -> bool:
    """The annotation `networks-status` starts as `networks` does."""
    return any(mark in text.replace(f"{NETWORKS}-status", "") for mark in _MARKS)
