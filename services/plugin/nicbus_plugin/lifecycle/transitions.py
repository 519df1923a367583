"""The one way in: an input changes the state, and all that it touched then settles."""

import heapq
import math
from typing import TypeVar, assert_never

from nicbus.bus import messages as m
from nicbus_plugin.lifecycle import (
    claims,
    guards,
    inputs,
    pods,
    reconcile,
    relist,
    sandboxes,
    stopping,
)
from nicbus_plugin.lifecycle.effects import Effect
from nicbus_plugin.lifecycle.state import LocalClaim, Node, PodState, SandboxState

Owner = TypeVar("Owner", PodState, LocalClaim)


def step(node: Node, event: inputs.Input, now: float) -> list[Effect]:
    """Give `Tick` when `node.due_at` has come."""
    node.step, node.now, node.effects = node.step + 1, now, []
    _apply(node, event)
    while node.touched:
        del node.touched[owner := next(iter(node.touched))]
        if isinstance(owner, LocalClaim):
            if node.claims.get(owner.ref.uid) is owner:
                claims.settle(node, owner)
        elif node.pods.get(owner.ref.uid) is owner:
            pods.read_claims(node, owner)
            sandboxes.settle(node, owner)
            pods.settle(node, owner)
    reconcile.settle(node)
    return node.effects


def _apply(node: Node, event: inputs.Input) -> None:  # noqa: C901 (one case for each input)
    match event:
        case inputs.Tick():
            while node.timers and node.timers[0][0] <= node.now:
                owner = heapq.heappop(node.timers)[2]
                if owner.due_at <= node.now:
                    owner.due_at = math.inf
                    node.touch(owner)
        case inputs.PodChanged(found, is_deleted):
            pods.on_changed(node, found, is_deleted=is_deleted)
        case inputs.KubeletPrepare(ref, call):
            claims.on_prepare_call(node, ref, call)
        case inputs.KubeletUnprepare(ref, call):
            claims.on_unprepare_call(node, ref, call)
        case inputs.SandboxNetworked(listed):
            sandboxes.on_networked(node, listed)
        case inputs.AttachBegun():
            pass
        case inputs.RunSandbox(listed, call):
            sandboxes.on_run(node, listed, call)
        case inputs.CreateContainer(listed, call, unmarked):
            sandboxes.on_create_container(node, listed, call, unmarked)
        case inputs.StopSandbox(listed, is_removal):
            sandboxes.on_stop(node, listed, is_removal=is_removal)
        case m.Attachment():
            sandboxes.on_attachment(node, event)
        case inputs.PodRead(request):
            if pod := _awaiting(node, node.pods.get(request.pod.uid), request):
                pods.on_read(node, pod, event)
        case inputs.PodClaimsRead(request):
            if pod := _awaiting(node, node.pods.get(request.pod.uid), request):
                pods.on_claims_read(node, pod, event)
        case inputs.ClaimRead(request):
            if claim := _awaiting(node, node.claims.get(request.claim.uid), request):
                claims.on_read(node, claim, event)
        case inputs.Resolved(request):
            if claim := _awaiting(node, node.claims.get(request.claim.uid), request):
                claims.on_resolved(node, claim, event)
        case inputs.PrepareReply(request):
            if claim := _awaiting(node, node.claims.get(request.claim.uid), request):
                claims.on_prepared(node, claim, event)
        case inputs.UnprepareReply(request):
            if claim := _awaiting(node, node.claims.get(request.claim.uid), request):
                claims.on_unprepared(node, claim, event)
        case inputs.Released(request):
            if claim := _awaiting(node, node.claims.get(request.claim.uid), request):
                claims.on_released(node, claim, event.result)
        case inputs.AttachReply(request):
            if both := _awaiting_sandbox(node, request.message.sandbox, request):
                sandboxes.on_attached(node, *both, event)
        case inputs.SpecsWritten(request):
            if both := _awaiting_sandbox(node, request.sandbox, request):
                sandboxes.on_specs_written(node, *both, event)
        case inputs.DetachReply():
            sandboxes.on_detached(node, event)
        case inputs.HoldIntended(ref):
            node.claim(ref).has_holds = True
        case inputs.Woken(request, problem):
            if problem and problem.code == m.Code.UNREACHABLE:
                node.pod(request.pod).is_waiting = True
        case inputs.JournalListed(journal):
            reconcile.on_journal(node, journal)
        case inputs.SyncReply(attachments):
            reconcile.on_synced(node, attachments)
            if isinstance(attachments, m.Attachments):
                relist.consider(node, attachments.attachments)
        case inputs.KubeletHungUp(ref, call):
            claim = node.claim(ref)
            claim.prepare_calls = [other for other in claim.prepare_calls if other is not call]
            claim.unprepare_calls = [other for other in claim.unprepare_calls if other is not call]
            node.touch(*claim.pods.values())
        case inputs.KubeletRegistered():
            pods.on_registered(node)
        case inputs.PodsListed():
            pods.on_listed(node, event)
        case inputs.SandboxesListed():
            relist.on_listed(node, event)
        case inputs.WatchChanged(uids):
            pods.on_watch_changed(node, uids)
        case inputs.Synchronize(all_listed, runtime_id):
            guards.on_runtime_known(node, runtime_id)
            reconcile.on_synchronize(node, all_listed)
        case inputs.RuntimeLost(why):
            reconcile.on_runtime_lost(node, why)
        case inputs.NetagentReturned():
            node.reconcile_at = node.now
        case inputs.InventoryChanged():
            reconcile.unblock_all(node)
        case inputs.AddressFreed():
            claims.hurry_all(node)
        case inputs.Stopping():
            stopping.on_stopping(node)
        case inputs.Start():
            reconcile.on_start(node, event)
        case _:
            assert_never(event)


def _awaiting(node: Node, owner: Owner | None, request: Effect) -> Owner | None:
    """The owner, if this is the request that it awaits."""
    if owner is None or owner.pending is not request:
        return None
    owner.pending = None
    node.touch(owner)
    return owner


def _awaiting_sandbox(
    node: Node, ref: m.Sandbox, request: Effect
) -> tuple[PodState, SandboxState] | None:
    pod = node.pods.get(ref.pod.uid)
    if pod is None or pod.sandbox is None or pod.sandbox.pending is not request:
        return None
    pod.sandbox.pending = None
    node.touch(pod)
    return pod, pod.sandbox
