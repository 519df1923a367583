"""Asks the runtime for its sandboxes again, in the two cases where NRI leaves something untold.

A kubelet that restarts while it stops a sandbox cancels that call. The runtime then keeps the
namespace and tells NRI nothing. For a pod that was deleted by force, only the kubelet's garbage
collector calls again.

containerd 1.7 leaves out of Synchronize a sandbox that is just starting. If CDI then holds back its
containers, no later call tells of it either.
"""

import math
from collections.abc import Iterable

from nicbus.bus import claim_messages
from nicbus.bus import messages as m
from nicbus_plugin.lifecycle import effects, timing
from nicbus_plugin.lifecycle.inputs import ListedSandbox, SandboxesListed
from nicbus_plugin.lifecycle.recovery import synchronize
from nicbus_plugin.lifecycle.sandboxes import detaching
from nicbus_plugin.lifecycle.state.node import Node
from nicbus_plugin.lifecycle.state.pod_phases import Ended
from nicbus_plugin.lifecycle.state.records import PodRecord


def ask_if_due(node: Node, attachments: Iterable[claim_messages.Attachment]) -> None:
    """Called at the end of a reconcile, with all that netagent has attached."""
    listings, suspects, is_due = node.listings, {}, False
    for sandbox in filter(None, (attachment.sandbox for attachment in attachments)):
        if (gone_since := _pod_gone_since(node, sandbox)) is None:
            continue
        if node.now >= gone_since + timing.ABANDONED_S:
            suspects[sandbox.id] = sandbox
        due_at = _next_look_at(node, gone_since)
        is_due |= node.now >= due_at
        node.reconcile_by(due_at if node.now < due_at else node.now + timing.ABANDONED_S)
    is_due |= _is_recheck_due(node)
    if is_due and node.now >= listings.retry.at and not (listings.request or node.runtime_error):
        listings.request, listings.asked_at = node.emit(effects.ListSandboxes()), node.now
        listings.suspects, listings.overtaken = suspects, set()


def _pod_gone_since(node: Node, sandbox: m.Sandbox) -> float | None:
    pod = node.pods.get(sandbox.pod.uid)
    if pod and isinstance(pod.phase, Ended):
        return pod.phase.at
    if node.watch_is_current and (pod is None or pod.is_unknown):
        return node.pod(sandbox.pod).named_at
    return None


def _next_look_at(node: Node, gone_since: float) -> float:
    """Every pod waits while the runtime lists, so each pause is as long as all before it."""
    listings = node.listings
    pause_s = min(listings.done_at - gone_since, timing.LONGEST_RELIST_PAUSE_S)
    return max(gone_since + timing.ABANDONED_S, listings.done_at + pause_s, listings.retry.at)


def _is_recheck_due(node: Node) -> bool:
    """Whether to look now for sandboxes that Synchronize left out. If not, plan or drop that."""
    listings = node.listings
    if node.now < listings.recheck_at:
        node.reconcile_by(listings.recheck_at)
        return False
    old_pods = (pod for pod in node.pods.values() if pod.named_at <= listings.named_by)
    if any(map(_lacks_a_sandbox, old_pods)):
        return True
    if node.watch_is_current:
        listings.recheck_at = math.inf
    return False


def _lacks_a_sandbox(pod: PodRecord) -> bool:
    may_need_devices = pod.to_attach or (pod.claim_names and not pod.is_read)
    return bool(may_need_devices and pod.is_staying and not pod.live_sandbox)


def on_listed(node: Node, reply: SandboxesListed) -> None:
    listings = node.listings
    if reply.request is not listings.request:  # A newer Synchronize has come.
        return
    listings.request = None
    if node.runtime_error:
        return
    if isinstance(reply.result, m.Problem):
        listings.retry.back_off(timing.RELIST, node.now)
        return
    listings.done_at = node.now
    listings.retry.reset()
    if listings.asked_at >= listings.recheck_at:
        listings.recheck_at = math.inf
    # A suspect that is not listed may still run: containerd omits a sandbox of unknown state.
    for listed in reply.result:
        if listed.sandbox.pod.uid not in listings.overtaken:
            _take(node, listed)


def _take(node: Node, listed: ListedSandbox) -> None:
    suspect = node.listings.suspects.get(listed.sandbox.id)
    pod = node.pods.get(listed.sandbox.pod.uid)
    if suspect and not listed.may_run and _pod_gone_since(node, suspect) is not None:
        detaching.take_back(node, suspect)
    elif pod and listed.has_process and _lacks_a_sandbox(pod):
        synchronize.take_listed(node, pod, listed)
        if not listed.is_running:
            pod.is_waiting = True
        node.reconcile_soon()
