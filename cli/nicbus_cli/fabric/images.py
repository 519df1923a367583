"""Finds the image for each node's prober: the one that nicbus itself runs from there."""

from collections.abc import Collection

import msgspec

from nicbus.base.errors import Fatal
from nicbus.kube.objects import Fields, Object
from nicbus.kube.paths import PODS
from nicbus_cli.cluster.reader import DRIVER_PODS, Cluster
from nicbus_cli.fabric.manifests import Images


class _Security(Fields, kw_only=True):
    privileged: bool = False


class _Container(Fields, kw_only=True):
    name: str
    image: str = ""
    security_context: _Security = msgspec.field(default_factory=_Security)


class _Secret(Fields, kw_only=True):
    name: str = ""


class _Spec(Fields, kw_only=True):
    node_name: str = ""
    containers: tuple[_Container, ...] = ()
    image_pull_secrets: tuple[_Secret, ...] = ()


class _DriverPod(Object, kw_only=True):
    spec: _Spec


async def for_probers(cluster: Cluster, nodes: Collection[str], given: str) -> dict[str, Images]:
    """By node. Raises Fatal and ApiError."""
    if given or not nodes:
        return dict.fromkeys(nodes, Images(given))
    listing = cluster.listed(PODS, _DriverPod, labelSelector=DRIVER_PODS, limit="200")
    own = {}
    for pod in await cluster.if_allowed("nicbus's pods", listing):
        for container in pod.spec.containers:
            # Any tenant can give a pod that label, but not a privileged container.
            if container.name == "netagent" and container.security_context.privileged:
                is_here = pod.metadata.namespace == cluster.namespace
                secrets = tuple(secret.name for secret in pod.spec.image_pull_secrets if is_here)
                own[pod.spec.node_name] = Images(container.image, secrets)
    if not own:
        raise Fatal(
            "no pod of nicbus shows which image the nodes have: give --probe-image, which may be "
            "nicbus's or any other with Python 3.11"
        )
    return {node: own.get(node) or next(iter(own.values())) for node in nodes}
