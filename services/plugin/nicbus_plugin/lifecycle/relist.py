"""Asking the runtime for its sandboxes again, where NRI may have left something untold.

A kubelet that restarts while it stops a sandbox cancels that call. The runtime then keeps the
namespace and tells NRI nothing, and for a pod that was deleted by force only the kubelet's garbage
collector calls again.

containerd 1.7 leaves out of Synchronize a sandbox that is just starting. If CDI then holds back its
containers, no later call tells of it either.
"""

import math
from collections.abc import Iterable

from nicbus.bus import messages as m
from nicbus_plugin.lifecycle import effects, reconcile, sandboxes, timing
from nicbus_plugin.lifecycle.inputs import SandboxesListed
from nicbus_plugin.lifecycle.state import Node, PodPhase, PodState


def _gone_since(node: Node, ref: m.Sandbox) -> float | None:
    pod = node.pods.get(ref.pod.uid)
    if pod and pod.phase is PodPhase.ENDED:
        return pod.since
    if node.watch_is_current and (pod is None or pod.phase is PodPhase.UNKNOWN):
        return node.pod(ref.pod).since
    return None


def _lacks_a_sandbox(pod: PodState) -> bool:
    may_need_one = pod.to_attach or (pod.claim_names and not pod.is_read)
    return bool(may_need_one and pod.is_staying and not pod.live_sandbox)


def consider(node: Node, attachments: Iterable[m.Attachment]) -> None:
    """At the end of a reconcile, with all that netagent has attached."""
    relist, suspects, is_due = node.relist, {}, False
    for ref in filter(None, (one.sandbox for one in attachments)):
        if (since := _gone_since(node, ref)) is not None:
            # Every pod waits while the runtime lists, so each pause is as long as all before.
            pause_s = min(relist.done_at - since, timing.LONGEST_RELIST_PAUSE_S)
            due_at = max(since + timing.ABANDONED_S, relist.done_at + pause_s, relist.retry.at)
            if node.now >= since + timing.ABANDONED_S:
                suspects[ref.id] = ref
            is_due |= node.now >= due_at
            next_at = due_at if node.now < due_at else node.now + timing.ABANDONED_S
            node.reconcile_at = min(node.reconcile_at, next_at)
    if node.now < relist.recheck_at:
        node.reconcile_at = min(node.reconcile_at, relist.recheck_at)
    elif any(pod.since <= relist.named_by and _lacks_a_sandbox(pod) for pod in node.pods.values()):
        is_due = True
    elif node.watch_is_current:
        relist.recheck_at = math.inf
    if is_due and node.now >= relist.retry.at and not (relist.pending or node.runtime_error):
        relist.pending, relist.asked_at = node.emit(effects.ListSandboxes()), node.now
        relist.suspects, relist.overtaken = suspects, set()


def on_listed(node: Node, reply: SandboxesListed) -> None:
    relist = node.relist
    if reply.request is not relist.pending:  # A newer Synchronize has come.
        return
    relist.pending = None
    if node.runtime_error:
        return
    if isinstance(reply.result, m.Problem):
        relist.retry.after(timing.RELIST, node.now)
        return
    relist.done_at = node.now
    relist.retry.reset()
    if relist.asked_at >= relist.recheck_at:
        relist.recheck_at = math.inf
    # A suspect that is not listed may run: containerd leaves out what it can't tell the state of.
    for one in reply.result:
        if one.sandbox.pod.uid in relist.overtaken:
            continue
        ref, pod = relist.suspects.get(one.sandbox.id), node.pods.get(one.sandbox.pod.uid)
        if ref and not one.may_run and _gone_since(node, ref) is not None:
            sandboxes.take_back(node, ref)
        elif pod and one.has_process and _lacks_a_sandbox(pod):
            reconcile.take_listed(node, pod, one)
            pod.is_waiting |= not one.is_running
            node.reconcile_soon()
