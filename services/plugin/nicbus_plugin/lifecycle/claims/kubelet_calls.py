"""The kubelet's prepare and unprepare calls: how long each waits, and how it is refused."""

from nicbus.base.reasons import REFUSALS, Reason
from nicbus.bus.messages import Code, Problem, Ref
from nicbus.kube import unlisted
from nicbus.kube.claims import Claim
from nicbus_plugin.lifecycle import effects, start_guards, stopping, timing
from nicbus_plugin.lifecycle.calls import Call
from nicbus_plugin.lifecycle.claims import demand
from nicbus_plugin.lifecycle.fast_paths import early_answer, head_start
from nicbus_plugin.lifecycle.needs import grants, not_ready
from nicbus_plugin.lifecycle.pods import users
from nicbus_plugin.lifecycle.problems import AT_WORK, explain, is_verdict
from nicbus_plugin.lifecycle.sandboxes import lifetime
from nicbus_plugin.lifecycle.state.node import Node
from nicbus_plugin.lifecycle.state.records import ClaimRecord, PodRecord


def on_prepare(node: Node, ref: Ref, call: Call) -> None:
    claim = node.claim(ref)
    claim.prepare_calls.append(call)
    head_start.end(claim)
    early_answer.end(claim)
    claim.is_leftover, claim.was_refused, claim.last_error = False, False, None
    claim.retry.reset()
    possible_callers = [pod for pod in claim.pods.values() if not pod.live_sandbox]
    for pod in possible_callers:
        pod.last_error = None
    if len(possible_callers) == 1 and possible_callers[0].is_waiting:  # The call names no pod.
        claim.presumed_caller = possible_callers[0]
        claim.presumed_caller.is_waiting = False
    if start_guards.prepare_refusal(node, claim):
        claim.manifest = None  # It may have been reserved for another pod since it was read.


def on_unprepare(node: Node, ref: Ref, call: Call) -> None:
    """The call may be meant for an earlier pod than the claim's holder, so netagent decides."""
    claim = node.claim(ref)
    if not claim.holder and (refusal := newcomer_refusal(node, claim)):
        node.emit(effects.Answer(call, refusal))
        return
    claim.unprepare_calls.append(call)
    early_answer.end(claim)
    # The kubelet has stopped these pods' sandboxes, though the runtime may not have said so.
    for pod in claim.pods.values():
        if not pod.is_staying and pod is not claim.holder:
            lifetime.end(node, pod)


def on_last_look(node: Node, ref: Ref, call: Call) -> None:
    """One call has all of a pod's claims, so a new pod can join one while the others take long."""
    claim = node.claims.get(ref.uid)
    pod = (claim.holder if claim else None) or users.newcomer(node, ref)
    node.emit(effects.Answer(call, _joined_by(pod, ref) if pod else None))


def on_hung_up(node: Node, ref: Ref, call: Call) -> None:
    claim = node.claim(ref)
    claim.prepare_calls = [other for other in claim.prepare_calls if other is not call]
    claim.unprepare_calls = [other for other in claim.unprepare_calls if other is not call]
    node.touch(*claim.pods.values())


def newcomer_refusal(node: Node, claim: ClaimRecord) -> Problem | None:
    """The error for an unprepare of a claim that a new pod has joined.

    After a success the kubelet forgets the claim even for that pod, whose containers then never
    start. After a failure it looks at the claim's pods again.
    """
    pod = users.newcomer(node, claim.ref)
    return _joined_by(pod, claim.ref) if pod else None


def _joined_by(pod: PodRecord, claim: Ref) -> Problem:
    return Problem(Code.UNAVAILABLE, f"pod {pod.ref} has joined claim {claim}: ask again")


def answer_those_due(node: Node, claim: ClaimRecord) -> None:
    for call in list(claim.prepare_calls):
        _answer_prepare_if_due(node, claim, call)
    for call in list(claim.unprepare_calls):
        if node.has_come(call.deadline, claim):
            refuse_unprepare(node, claim, call, node.netagent_error or AT_WORK)
        elif not call.reported and node.has_come(call.asked_at + timing.DETACH_QUIET_S, claim):
            _report_unprepare(node, claim, call, node.netagent_error or AT_WORK)


def _answer_prepare_if_due(node: Node, claim: ClaimRecord, call: Call) -> None:
    refusal = stopping.STOPPING if node.is_stopping else start_guards.prepare_refusal(node, claim)
    # Without NRI the runtime would start the pod and tell nicbus nothing.
    lacks_nri = claim.grants and node.runtime_error
    is_held_up = refusal or lacks_nri or claim.unprepare_calls
    is_ready = demand.is_fresh_for(claim, call) or early_answer.can_be_given(node, claim)
    if claim.manifest and is_ready and not is_held_up:
        _grant_prepare(node, claim, call, claim.manifest)
    elif refusal and _is_final(node, claim, call, refusal):
        claim.was_refused = True
        if is_verdict(refusal):
            _report_prepare(node, claim, call, refusal)
        _refuse_prepare(node, claim, call, refusal)
    else:
        _wait_or_give_up(node, claim, call, refusal)


def _is_final(node: Node, claim: ClaimRecord, call: Call, refusal: Problem) -> bool:
    if refusal is not start_guards.POD_UNKNOWN:
        return True
    # Only a group's claim does not name its pods. If another claim has none, they have all ended.
    is_orphan = not (claim.pods or claim.outlives_pods)
    return is_orphan and node.has_come(call.asked_at + timing.QUIET_S, claim)


def _wait_or_give_up(node: Node, claim: ClaimRecord, call: Call, refusal: Problem | None) -> None:
    """The kubelet is slow to retry, so its call waits for temporary faults to clear."""
    is_invalid = claim.last_error and claim.last_error.code == Code.INVALID
    problem = (None if is_invalid else node.obstacle) or claim.last_error or refusal or AT_WORK
    # The kubelet can't end a pod while its call waits.
    is_futile = is_verdict(problem) and claim.pods and not node.has_staying_pod(claim.ref.uid)
    gives_up = is_invalid or is_futile or node.has_come(call.deadline, claim)
    report_at = call.asked_at + timing.QUIET_S
    has_lasted = problem.code != Code.PENDING and node.has_come(report_at, claim)
    if gives_up or has_lasted:
        _report_prepare(node, claim, call, problem)
    if gives_up:
        claim.last_error = claim.last_error or problem
        _refuse_prepare(node, claim, call, problem)


def _grant_prepare(node: Node, claim: ClaimRecord, call: Call, manifest: Claim) -> None:
    claim.prepare_calls.remove(call)
    early_answer.on_granted(claim)
    allocated = (result.request for result in manifest.to_attach())
    claim.cdi_requests = frozenset(unlisted.requests(claim.ref.name, allocated))
    node.emit(effects.Answer(call, manifest))


def _report_prepare(node: Node, claim: ClaimRecord, call: Call, problem: Problem) -> None:
    if problem.message not in call.reported:
        call.reported.add(problem.message)
        reason, message = Reason.CLAIM_PREPARE_FAILED, explain(problem)
        node.emit(effects.EmitEvent("ResourceClaim", claim.ref, reason, message))
        if claim.manifest and not claim.holder:
            cause = problem.reason if problem.reason in REFUSALS else reason
            statuses = not_ready(grants(claim.manifest.to_attach()), cause, message)
            node.emit(effects.WriteStatus(claim.ref, statuses))


def _refuse_prepare(node: Node, claim: ClaimRecord, call: Call, problem: Problem) -> None:
    claim.prepare_calls.remove(call)
    node.emit(effects.Answer(call, problem))
    for pod in claim.pods.values():
        if not pod.live_sandbox:
            pod.is_waiting = True


def _report_unprepare(node: Node, claim: ClaimRecord, call: Call, problem: Problem) -> None:
    """The kubelet only logs an unprepare's error, so the user needs an Event."""
    if problem.message not in call.reported:
        call.reported.add(problem.message)
        reason = Reason.CLAIM_UNPREPARE_FAILED
        message = f"a pod that had the claim stays Terminating: {explain(problem)}"
        node.emit(effects.EmitEvent("ResourceClaim", claim.ref, reason, message))


def refuse_unprepare(node: Node, claim: ClaimRecord, call: Call, problem: Problem) -> None:
    claim.unprepare_calls.remove(call)
    _report_unprepare(node, claim, call, problem)
    node.emit(effects.Answer(call, problem))
    node.touch(*claim.pods.values())
