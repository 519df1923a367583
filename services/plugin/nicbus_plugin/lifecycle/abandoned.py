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
    suspects, is_due = {}, False
    for ref in filter(None, (one.sandbox for one in attachments)):
        if (since := _gone_since(node, ref)) is not None:
            node.reconcile_at = min(node.reconcile_at, node.now + timing.ABANDONED_S)
            if since <= node.now - timing.ABANDONED_S:
                suspects[ref.id] = ref
                # Every pod waits while the runtime lists, so each pause is as long as all before.
                pause_s = min(node.relisted_at - since, timing.LONGEST_RELIST_PAUSE_S)
                is_due |= node.now >= node.relisted_at + max(pause_s, timing.ABANDONED_S)
    if is_due and node.now >= node.relist_retry.at and not (node.relisting or node.runtime_error):
        node.suspects, node.relisting = suspects, node.emit(effects.ListSandboxes())


def on_listed(node: Node, reply: SandboxesListed) -> None:
    suspects, node.suspects, node.relisting = node.suspects, {}, None
    if node.runtime_error:
        return
    if isinstance(reply.result, m.Problem):
        node.relist_retry.after(timing.RELIST, node.now)
        return
    node.relisted_at = node.now
    node.relist_retry.reset()
    # One that is not listed may run: containerd leaves out what it can't tell the state of.
    for one in reply.result:
        ref = suspects.get(one.sandbox.id)
        if ref and not one.may_run and _gone_since(node, ref) is not None:
            sandboxes.take_back(node, ref)
