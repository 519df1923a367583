"""Finds the pods that their node's plugin would refuse at their next start."""

from collections import defaultdict
from collections.abc import Iterator

from nicbus.kube import unlisted
from nicbus.kube.paths import PODS
from nicbus.kube.pods import DetailedContainer, DetailedPod, Pod
from nicbus_cli.cluster.reader import Cluster

_FLAG, _VARIABLE = "unlisted-claims", "NICBUS_UNLISTED_CLAIMS"
_ON_A_NODE = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"


def _flag_values(container: DetailedContainer) -> Iterator[str]:
    """Each value that the container gives --unlisted-claims. The last one counts."""
    yield from (variable.value for variable in container.env if variable.name == _VARIABLE)
    for argument, following in zip(container.args, (*container.args[1:], ""), strict=False):
        flag, has_value, value = argument.partition("=")
        if flag in (f"-{_FLAG}", f"--{_FLAG}"):
            yield value if has_value else following


def _allows_unlisted(driver_pod: DetailedPod) -> bool:
    plugins = (container for container in driver_pod.spec.containers if container.name == "plugin")
    return [value for plugin in plugins for value in _flag_values(plugin)][-1:] == ["allow"]


async def find(cluster: Cluster) -> list[tuple[str, str]]:
    """For each such pod its node, and a message with its name and the remedy."""
    served: dict[tuple[str, str], set[unlisted.Request]] = defaultdict(set)
    for claim, result in (use for uses in (await cluster.users()).values() for use in uses):
        meta = claim.metadata
        served[meta.namespace, meta.name] |= unlisted.requests(meta.name, [result.request])
    if not served:
        return []
    drivers = await cluster.all_driver_pods()
    allowing_nodes = {driver.spec.node_name for driver in drivers if _allows_unlisted(driver)}
    pods = cluster.listed(PODS, Pod, fieldSelector=_ON_A_NODE, limit="200")
    refused = []
    for pod in await cluster.if_allowed("pods of all namespaces", pods):
        if pod.spec.node_name in allowing_nodes or pod.metadata.deletion_timestamp:
            continue
        claims = ((pod.metadata.namespace, name) for name in pod.claim_names())
        requests = {request for claim in claims for request in served.get(claim, ())}
        if why := unlisted.explain(pod, requests):
            message = f"pod {pod.metadata} is refused at its next start: {why}"
            refused.append((pod.spec.node_name, message))
    return refused
