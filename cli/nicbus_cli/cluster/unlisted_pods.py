"""Finds the pods that their node's plugin would refuse at their next start."""

from collections.abc import Iterator

import msgspec

from nicbus.kube import unlisted
from nicbus.kube.objects import Fields
from nicbus.kube.pods import Pod
from nicbus_cli.cluster.view import CORE, DRIVER_PODS, Cluster, path_of

_FLAG, _VARIABLE = "unlisted-claims", "NICBUS_UNLISTED_CLAIMS"
_ON_A_NODE = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"


class _Variable(Fields, kw_only=True):
    name: str = ""
    value: str = ""


class _Container(Fields, kw_only=True):
    name: str = ""
    args: tuple[str, ...] = ()
    env: tuple[_Variable, ...] = ()

    def settings(self) -> Iterator[str]:
        """Each value that it gives --unlisted-claims. The last one counts."""
        yield from (variable.value for variable in self.env if variable.name == _VARIABLE)
        for argument, following in zip(self.args, (*self.args[1:], ""), strict=False):
            flag, has_value, value = argument.partition("=")
            if flag in (f"-{_FLAG}", f"--{_FLAG}"):
                yield value if has_value else following


class _Spec(Fields, kw_only=True):
    node_name: str = ""
    containers: tuple[_Container, ...] = ()


class _DriverPod(Fields, kw_only=True):
    spec: _Spec = msgspec.field(default_factory=_Spec)

    @property
    def allows_unlisted(self) -> bool:
        plugins = (container for container in self.spec.containers if container.name == "plugin")
        return [value for plugin in plugins for value in plugin.settings()][-1:] == ["allow"]


async def find(cluster: Cluster) -> list[tuple[str, str]]:
    """For each such pod its node, and a message with its name and the remedy."""
    served: dict[tuple[str, str], set[unlisted.Request]] = {}
    for claim, result in (use for uses in (await cluster.users()).values() for use in uses):
        requests = served.setdefault((claim.metadata.namespace, claim.metadata.name), set())
        requests |= unlisted.requests(claim.metadata.name, [result.request])
    if not served:
        return []
    path = path_of(CORE, "pods")
    drivers = cluster.listed(path, _DriverPod, labelSelector=DRIVER_PODS, limit="200")
    allowing = {
        pod.spec.node_name
        for pod in await cluster.if_allowed("nicbus's pods", drivers)
        if pod.allows_unlisted
    }
    pods = cluster.listed(path, Pod, fieldSelector=_ON_A_NODE, limit="200")
    refused = []
    for pod in await cluster.if_allowed("pods of all namespaces", pods):
        namespace, name, node = pod.metadata.namespace, pod.metadata.name, pod.spec.node_name
        own = {one for claim in pod.claim_names() for one in served.get((namespace, claim), ())}
        is_judged = node not in allowing and not pod.metadata.deletion_timestamp
        if is_judged and (why := unlisted.explain(pod, own)):
            refused.append((node, f"pod {namespace}/{name} is refused at its next start: {why}"))
    return refused
