"""Sandboxes that outlive their pods.

A kubelet that restarts while it stops a sandbox cancels that call. The runtime then keeps the
namespace and tells NRI nothing, and for a pod that was deleted by force only the kubelet's garbage
collector calls again. So the runtime is asked what still runs.
"""

from collections.abc import Iterable

from nicbus import messages as m
from nicbus_plugin.lifecycle import effects, sandboxes, timing
from nicbus_plugin.lifecycle.inputs import SandboxesListed
from nicbus_plugin.lifecycle.state import Node, PodPhase


def _gone_since(node: Node, ref: m.Sandbox) -> float | None:
    pod = node.pods.get(ref.pod.uid)
    if pod and pod.phase is PodPhase.ENDED:
        return pod.since
    if node.watch_is_current and (pod is None or pod.phase is PodPhase.UNKNOWN):
        return pod.since if pod else node.now - timing.ABANDONED_S
    return None


def look_for(node: Node, attachments: Iterable[m.Attachment]) -> None:
    """Among all that netagent has attached."""
    suspects = {}
    for ref in filter(None, (one.sandbox for one in attachments)):
        if (since := _gone_since(node, ref)) is not None:
            node.reconcile_at = min(node.reconcile_at, node.now + timing.ABANDONED_S)
            if since <= node.now - timing.ABANDONED_S:
                suspects[ref.id] = ref
    if suspects and node.now >= node.relist_at and not node.runtime_error:
        node.suspects, node.relist_at = suspects, node.now + timing.ABANDONED_S
        node.relisting = node.emit(effects.ListSandboxes())


def on_listed(node: Node, reply: SandboxesListed) -> None:
    if reply.request is not node.relisting:
        return
    suspects, node.suspects, node.relisting = node.suspects, {}, None
    if isinstance(reply.result, m.Problem) or node.runtime_error:
        return
    running = {one.sandbox.id for one in reply.result if one.may_run}
    for ref in suspects.values():
        if ref.id not in running and _gone_since(node, ref) is not None:
            sandboxes.take_back(node, ref)
