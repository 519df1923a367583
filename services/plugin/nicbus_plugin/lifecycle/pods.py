"""Which pods need which claims, and when to wake one. NRI names no claims, and prepare no pod."""

from nicbus.base.reasons import Reason
from nicbus.bus.messages import Code, Problem, Ref
from nicbus.kube.claims import Claim
from nicbus.kube.objects import ref_of
from nicbus.kube.pods import Pod
from nicbus_plugin.lifecycle import effects, guards, timing
from nicbus_plugin.lifecycle.inputs import PodClaimsRead, PodRead, PodsListed
from nicbus_plugin.lifecycle.needs import Need, PodNeeds, SavedPod, SavedSandbox, need_of
from nicbus_plugin.lifecycle.state import (
    ClaimPhase,
    LocalClaim,
    Node,
    PodPhase,
    PodState,
    SandboxPhase,
    is_retryable,
)

LIST_THE_CLAIM = "To prevent this, list the claim under each container's resources.claims"
# The kubelet soon removes a pod's dead sandboxes, so only the latest can be listed again.
_MOST_ACCOUNTED = 64


def on_changed(node: Node, found: Pod, *, is_deleted: bool = False) -> None:
    pod, names = node.pod(ref_of(found)), found.claim_names()
    if pod.phase is PodPhase.UNKNOWN:
        if pod.is_read:  # By the checkpoint, which leaves out other drivers' claims.
            pod.needs = dict.fromkeys(names) | pod.needs
        if node.listing or not (node.is_registered and node.has_listed_pods):
            suspect_waiting(pod)
    pod.ref, pod.claim_names, pod.manifest = ref_of(found), names, found
    _touch_asked_claims(node, pod)
    if is_deleted or found.has_ended:
        _enter(node, pod, PodPhase.ENDED)
    elif found.metadata.deletion_timestamp:
        _enter(node, pod, PodPhase.DELETING)
    else:
        is_pending = found.status.phase == "Pending"
        _enter(node, pod, PodPhase.PENDING if is_pending else PodPhase.RUNNING)


def _touch_asked_claims(node: Node, pod: PodState) -> None:
    """A prepare may be waiting to hear what the pod lists."""
    node.touch(*(claim for claim in node.claims_of(pod) if claim.prepare_calls))


def on_registered(node: Node) -> None:
    node.is_registered, node.listing = True, node.emit(effects.ListPods())
    for pod in node.pods.values():
        suspect_waiting(pod)
        pod.wakes.reset()  # The pause is for a pod that the same obstacle stops again and again.
        node.touch(pod)


def on_listed(node: Node, reply: PodsListed) -> None:
    """If the list fails, the kubelet's own retry starts a pod that the watch shows late."""
    if reply.request is node.listing:
        node.listing = None
        for found in () if isinstance(reply.result, Problem) else reply.result:
            if (pod := node.pod(ref_of(found))).phase is PodPhase.UNKNOWN:
                suspect_waiting(pod)


def on_watch_changed(node: Node, listed: frozenset[str] | None) -> None:
    node.watch_is_current = listed is not None
    if listed is None:
        return
    node.has_listed_pods = True
    node.relist.note_pods_named(node.now)
    node.reconcile_soon()
    for uid, pod in node.pods.items():
        pod.retry.reset()
        node.touch(pod)
        if uid not in listed and (pod.needs or pod.phase is not PodPhase.UNKNOWN):
            _enter(node, pod, PodPhase.ENDED)


def _enter(node: Node, pod: PodState, phase: PodPhase) -> None:
    before, pod.phase = pod.phase, phase
    if phase is before:
        return
    if before is PodPhase.ENDED:  # A list that was older than the pod left it out.
        pod.last_error = None
        for need in filter(None, list(pod.needs.values())):
            add_need(node, pod, need)
    for claim in node.claims_of(pod):
        node.touch(claim)
        if phase is PodPhase.ENDED:
            claim.pods.pop(pod.ref.uid, None)
    if phase is PodPhase.ENDED:
        pod.since = node.now
        if pod.sandbox and pod.sandbox.attachments:  # The runtime may never tell of its end.
            node.reconcile_soon()


def forget(node: Node, pod: PodState) -> None:
    _enter(node, pod, PodPhase.ENDED)
    pod.needs.clear()
    _save(node, pod)
    del node.pods[pod.ref.uid]


def add_need(node: Node, pod: PodState, need: Need) -> None:
    before, pod.needs[need.claim.name] = pod.needs.get(need.claim.name), need
    if before and (namesake := node.claims.get(before.claim.uid)):
        namesake.pods.pop(pod.ref.uid, None)
        node.touch(namesake)
    if pod.phase is not PodPhase.ENDED:
        claim = node.claim(need.claim)
        pod.is_waiting |= claim.was_refused and not (pod.ref.uid in claim.pods or pod.sandbox)
        claim.pods[pod.ref.uid], claim.outlives_pods = pod, need.outlives_pod


def learn_users(node: Node, found: Claim) -> None:
    """Note the pods that a claim is reserved for, so that they are known if the watch is behind."""
    if need := need_of(found):
        for user in found.status.reserved_for:
            if user.resource == "pods":
                add_need(node, node.pod(Ref(need.claim.namespace, user.name, user.uid)), need)


def hurry_reading(node: Node, pod: PodState) -> None:
    """The runtime is waiting to hear whether the pod needs devices."""
    pod.retry.reset()
    if pod.claim_names is None:
        # With the API server away it is not worth the wait, unless a claim awaits an unknown pod.
        is_awaited = (c.phase is ClaimPhase.PREPARED and not c.pods for c in node.claims.values())
        if not pod.pending and (node.watch_is_current is not False or any(is_awaited)):
            pod.pending = node.emit(effects.ReadPod(pod.ref))
    elif isinstance(pod.pending, effects.ReadPodClaims) and not pod.pending.is_final:
        pod.pending = None


def read_manifest(node: Node, pod: PodState) -> None:
    """A prepare is waiting to hear what the pod lists, and the watch may be behind."""
    if node.refuses_unlisted and not pod.pending:
        pod.retry.reset()
        node.touch(pod)
        if pod.manifest is None:
            pod.pending = node.emit(effects.ReadPod(pod.ref))


def on_read(node: Node, pod: PodState, reply: PodRead) -> None:
    if isinstance(reply.result, Problem):
        node.watch_is_current = bool(node.watch_is_current)
    elif reply.result and reply.result.metadata.uid == pod.ref.uid:
        if pod.manifest is None:
            on_changed(node, reply.result)
    elif pod.needs:
        _enter(node, pod, PodPhase.ENDED)


def on_claims_read(node: Node, pod: PodState, reply: PodClaimsRead) -> None:
    pod.retry.after(timing.BACKGROUND, node.now)
    if isinstance(reply.result, Problem):
        if reply.request.is_final:
            message = f"nicbus can't read the pod's claims: {reply.result.message}"
            pod.last_error = Problem(Code.UNREACHABLE, message)
        return
    unblock(node, pod)
    ours = []
    for name, found in zip(reply.request.names, reply.result, strict=True):
        if not (reply.request.is_final or (found and found.is_reserved_for(pod.ref.uid))):
            continue
        if found and (need := need_of(found)):
            add_need(node, pod, need)
            claim = node.claim(need.claim)
            if claim.phase is not ClaimPhase.PREPARING:
                claim.found = found
            ours.append(claim)
        else:
            pod.needs.setdefault(name, None)
    _touch_asked_claims(node, pod)
    for claim in () if node.is_stopping or guards.refusal(node, pod) else ours:
        _prepare_ahead(node, pod, claim)


def _prepare_ahead(node: Node, pod: PodState, claim: LocalClaim) -> None:
    """One silent attempt, while the kubelet is still at the pod's volumes."""
    is_new = pod.phase is PodPhase.PENDING and not pod.sandbox and not node.obstacle
    if is_new and claim.phase is ClaimPhase.IDLE and not claim.prepare_calls:
        busy = (ClaimPhase.RESOLVING, ClaimPhase.PREPARING)
        if sum(other.phase in busy for other in node.claims.values()) < timing.MOST_PREPARING:
            claim.ahead_until, claim.last_error = node.now + timing.AHEAD_S, None


def newcomer(node: Node, claim: Ref) -> PodState | None:
    """A pod that is about to start with the claim. Each is awaited for a bounded time."""
    for pod in node.pods.values():
        # With the API server away since the plugin started, the checkpoint is all that is known.
        is_unknown = pod.phase is PodPhase.UNKNOWN and not node.watch_is_current
        if (pod.phase is PodPhase.PENDING or is_unknown) and node.now < pod.awaited_until:
            need = pod.needs.get(claim.name)
            # Until its claims have been read, which can lag on a busy node, a name will do.
            is_unread = claim.name in (pod.claim_names or ()) and claim.name not in pod.needs
            is_named = is_unread and pod.ref.namespace == claim.namespace
            if is_named or (need and need.to_attach and need.claim.uid == claim.uid):
                pod.awaited_until = min(pod.awaited_until, node.now + timing.AWAIT_S)
                return pod
    return None


def suspect_waiting(pod: PodState) -> None:
    """The kubelet may have failed the pod while the plugin was away."""
    pod.is_waiting |= not (pod.sandbox and pod.sandbox.started)
    if not pod.live_sandbox:  # The error that refused its last sandbox is not what it waits for.
        pod.last_error = None


def unblock(node: Node, pod: PodState) -> None:
    """What stood in the pod's way may have gone."""
    if pod.last_error and is_retryable(pod.last_error):
        pod.last_error = None
        if pod.sandbox:
            pod.sandbox.retry.at = node.now
    node.touch(pod)


def account_for(pod: PodState, sandbox_id: str) -> None:
    if sandbox_id not in pod.accounted:
        pod.accounted = (*pod.accounted, sandbox_id)[-_MOST_ACCOUNTED:]


def read_claims(node: Node, pod: PodState) -> None:
    is_unread = pod.claim_names and not pod.is_read and pod.phase is not PodPhase.ENDED
    if is_unread and not pod.pending and node.has_come(pod.retry.at, pod):
        names = tuple(name for name in pod.claim_names or () if name not in pod.needs)
        pod.pending = node.emit(effects.ReadPodClaims(pod.ref, names, bool(pod.live_sandbox)))


def settle(node: Node, pod: PodState) -> None:
    if pod.missed and pod.is_read and pod.phase is not PodPhase.UNKNOWN:
        _report_missed(node, pod)
    if pod.is_waiting and _can_start(node, pod) and node.has_come(pod.wakes.at, pod):
        pod.is_waiting = False
        pod.wakes.after(timing.WAKES, node.now)
        node.emit(effects.Wake(pod.ref))
    elif pod.is_waiting:  # A claim that has failed is tried on only for a pod that waits.
        node.touch(*(claim for claim in node.claims_of(pod) if claim.last_error))
    _save(node, pod)


def _save(node: Node, pod: PodState) -> None:
    if (saved := _to_save(pod)) != pod.saved:
        node.emit(effects.SavePod(pod.ref.uid, pod.saved, saved))
        pod.saved = saved


def _report_missed(node: Node, pod: PodState) -> None:
    names = ", ".join(grant.device for need in pod.to_attach for grant in need.to_attach)
    if names and pod.manifest and not guards.is_held_back(node, pod):
        message = (
            f"the pod's containers may have run without {names} while nicbus was away, in a "
            f"sandbox that has ended since. If the pod failed, run it again. {LIST_THE_CLAIM}"
        )
        node.emit(effects.EmitEvent("Pod", pod.ref, Reason.ATTACHED_LATE, message))
    while pod.missed:
        account_for(pod, pod.missed.pop().id)


def _can_start(node: Node, pod: PodState) -> bool:
    if not (pod.is_staying and pod.is_read and node.is_registered and any(pod.needs.values())):
        return False
    if sandbox := pod.live_sandbox:
        return sandbox.phase is SandboxPhase.READY and not sandbox.unsynced
    if node.is_stopping or guards.refusal(node, pod):
        return False
    return not (node.obstacle or pod.last_error) and not any(
        claim.last_error or claim.unprepare_calls or claim.prepare_calls
        for claim in node.claims_of(pod)
    )


def _to_save(pod: PodState) -> SavedPod:
    needs, sandbox = tuple(filter(None, pod.needs.values())), pod.live_sandbox
    # A group's claim stays allocated, and a restart must not forget to clear its status.
    is_kept = any(need.outlives_pod or pod.phase is not PodPhase.ENDED for need in needs)
    return SavedPod(
        PodNeeds(pod.ref, needs, pod.is_read) if is_kept else None,
        SavedSandbox(
            sandbox.ref, tuple(sandbox.attachments.values()), sandbox.racing, sandbox.ran_bare
        )
        if sandbox and (sandbox.attachments or sandbox.racing)
        else None,
        pod.accounted if is_kept else (),
        pod.begun_in if is_kept else "",
    )
