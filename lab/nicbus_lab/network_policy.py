"""MultiNetworkPolicies on a lab's cluster, and pods with labels for them to select."""

from collections.abc import Sequence
from typing import Any

from nicbus_lab import image_chart, workloads
from nicbus_lab.api import Api, Object
from nicbus_lab.cluster import Cluster
from nicbus_lab.wait import wait_for
from nicbus_lab.workloads import Claim, Pod

CRD = ("CustomResourceDefinition", "multi-networkpolicies.k8s.cni.cncf.io")
POLICY_FOR = "k8s.v1.cni.cncf.io/policy-for"


def install_crd(api: Api) -> None:
    """The chart's. It waits for an earlier one that is being deleted."""
    wait_for(lambda: "deletionTimestamp" not in (api.find(*CRD) or {}).get("metadata", {}))
    only = "--show-only=templates/multinetworkpolicy.yaml"
    api.apply(
        image_chart.render(image_chart.CHART, "--set=multiNetworkPolicy.createCRD=true", only)
    )
    wait_for(lambda: api.list("MultiNetworkPolicy") is not None, "the CRD to be served")


def policy(name: str, networks: str, spec: Object, **metadata: Any) -> Object:
    return {
        "apiVersion": "k8s.cni.cncf.io/v1beta1",
        "kind": "MultiNetworkPolicy",
        "metadata": {"name": name, "annotations": {POLICY_FOR: networks}, **metadata},
        "spec": spec,
    }


def labelled_pod(
    cluster: Cluster,
    app: str,
    *claims: Claim,
    command: Sequence[str] | str | None = None,
    container: Object | None = None,
    **spec: Any,
) -> Pod:
    """As `Cluster.pod`, with the label `app` from the start."""
    manifest = {
        "kind": "Pod",
        "metadata": {"generateName": f"{app}-", "labels": {"app": app}},
        "spec": workloads.pod_spec(claims, True, command, container or {}) | spec,
    }
    return Pod(cluster, cluster.api.create(manifest))


def relabel(pod: Pod, app: str) -> None:
    pod.api.patch("Pod", pod.name, {"metadata": {"labels": {"app": app}}}, pod.namespace)
