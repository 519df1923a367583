"""A claim's way through its phases. One request at a time is in flight for it."""

from typing import assert_never

from nicbus.base.reasons import Reason
from nicbus.bus import messages as m
from nicbus.bus.messages import Code, Problem, Ref, Refused
from nicbus.kube import unlisted
from nicbus.kube.claims import Claim
from nicbus_plugin.lifecycle import effects, guards, pods, sandboxes, stopping, timing
from nicbus_plugin.lifecycle.configs import user_configs
from nicbus_plugin.lifecycle.inputs import ClaimRead, PrepareReply, Resolved, UnprepareReply
from nicbus_plugin.lifecycle.needs import excludes_others, grants, not_ready
from nicbus_plugin.lifecycle.state import (
    AT_WORK,
    Call,
    ClaimPhase,
    LocalClaim,
    Node,
    PodState,
    SandboxState,
    explain,
    is_retryable,
    is_verdict,
)


def enter(node: Node, claim: LocalClaim, phase: ClaimPhase) -> None:
    claim.phase, claim.changed, claim.allocations = phase, node.step, ()
    node.touch(claim, *claim.pods.values())


def on_prepare_call(node: Node, ref: Ref, call: Call) -> None:
    claim = node.claim(ref)
    claim.prepare_calls.append(call)
    claim.ahead_until, claim.is_leftover, claim.last_error = None, False, None
    claim.was_refused = False
    claim.retry.reset()
    asking = [pod for pod in claim.pods.values() if not pod.live_sandbox]
    for pod in asking:
        pod.last_error = None
        pod.is_waiting &= len(asking) > 1  # The call does not say whose it is.
    if guards.prepare_refusal(node, claim):
        claim.found = None  # It may have been reserved for another pod since it was read.


def on_unprepare_call(node: Node, ref: Ref, call: Call) -> None:
    """It may be meant for an earlier pod than the one that has the claim, so netagent decides."""
    claim = node.claim(ref)
    if not claim.holder and (problem := _newcomer(node, claim)):
        node.emit(effects.Answer(call, problem))
        return
    claim.unprepare_calls.append(call)
    # The kubelet has stopped their sandboxes, though the runtime may not have said so.
    for pod in claim.pods.values():
        if not pod.is_staying and pod is not claim.holder:
            sandboxes.end(node, pod)


def _newcomer(node: Node, claim: LocalClaim) -> Problem | None:
    # After a success the kubelet forgets the claim even for a pod that has joined it, whose
    # containers then never start. After a failure it looks at the claim's pods again.
    if pod := pods.newcomer(node, claim.ref):
        return Problem(Code.UNAVAILABLE, f"pod {pod.ref} has joined claim {claim.ref}: ask again")
    return None


def on_read(node: Node, claim: LocalClaim, reply: ClaimRead) -> None:
    found, was_suspect, claim.is_suspect = reply.result, claim.is_suspect, False
    problem = found if isinstance(found, Problem) else _unusable(claim.ref, found)
    if isinstance(found, Claim) and not problem:
        claim.found = found
        claim.outlives_pods = found.is_reserved_for_group
    if claim.phase is ClaimPhase.RESOLVING:
        if problem:
            _fail(node, claim, problem)
        elif claim.found:
            pods.learn_users(node, claim.found)
            for pod in claim.pods.values() if claim.prepare_calls else ():
                pods.read_manifest(node, pod)
    elif was_suspect and not isinstance(found, Problem):
        is_here = found and not problem and any(r.pool == node.name for r in found.to_attach())
        has_pod = found and any(user.resource == "pods" for user in found.status.reserved_for)
        claim.is_leftover = not (is_here and has_pod)


def _unusable(ref: Ref, found: Claim | None) -> Problem | None:
    if found is None or found.metadata.uid != ref.uid:
        fate = "deleted" if found is None else "replaced by another of the same name"
        return Problem(Code.INVALID, f"claim {ref} was {fate}: delete its pod")
    if found.status.allocation is None:
        return Problem(Code.INVALID, f"claim {ref} is not allocated")
    return None


def on_resolved(node: Node, claim: LocalClaim, reply: Resolved) -> None:
    if not isinstance(problem := reply.result, Problem):
        enter(node, claim, ClaimPhase.PREPARING)
        claim.allocations, claim.found = problem, reply.request.found
        return
    if claim.conflicts:  # The next attempt starts afresh: an owner may have left by then.
        problem = Problem(problem.code, f"{claim.conflicts[-1].message}. Also, {problem.message}")
        claim.conflicts = []
    _fail(node, claim, problem)


def on_prepared(node: Node, claim: LocalClaim, reply: PrepareReply) -> None:
    problem = reply.result
    if not isinstance(problem, Problem):
        claim.grants = grants(claim.allocations)
        claim.excludes_others = excludes_others(claim.allocations)
        _succeed(node, claim)
    elif problem.code == Code.UNREACHABLE:
        node.lose_netagent(problem)
    elif problem.obstacle.netns_missing and (searched := reply.request.running_in):
        sandboxes.on_netns_missing(node, searched)
    elif problem.code == Code.ADDRESS_IN_USE and _has_other_addresses(claim, problem):
        claim.conflicts.append(problem)
        if len(claim.conflicts) <= timing.QUIET_CONFLICTS:
            enter(node, claim, ClaimPhase.RESOLVING)
        else:
            first = claim.conflicts[0].message
            message = f"{first}. So were the pool's next addresses that were tried"
            _fail(node, claim, Problem(problem.code, message))
    elif problem.code != Code.PENDING:
        _fail(node, claim, problem)


def _avoided(claim: LocalClaim) -> tuple[str, ...]:
    return tuple(ip for conflict in claim.conflicts for ip in conflict.obstacle.addresses)


def _has_other_addresses(claim: LocalClaim, problem: Problem) -> bool:
    is_pooled = any(one.config.ipam and one.config.ipam.ranges for one in claim.allocations)
    return is_pooled and not set(problem.obstacle.addresses) <= set(_avoided(claim))


def _succeed(node: Node, claim: LocalClaim) -> None:
    had_failed = claim.last_error is not None
    claim.checked_at, claim.last_error, claim.conflicts = node.now, None, []
    claim.release_error = None
    claim.retry.reset()
    enter(node, claim, ClaimPhase.PREPARED)
    for pod in claim.pods.values() if had_failed else ():
        pods.unblock(node, pod)


def _fail(node: Node, claim: LocalClaim, problem: Problem) -> None:
    is_cheap = claim.phase is ClaimPhase.PREPARING and problem.code == Code.UNAVAILABLE
    is_quick = problem.code == Code.UNREACHABLE or (is_cheap and not claim.has_holds)
    backoff = timing.QUICK if is_quick and claim.prepare_calls else timing.COSTLY
    claim.retry.after(backoff, node.now)
    claim.last_error = problem
    claim.drop_retry.reset()
    enter(node, claim, ClaimPhase.IDLE)
    for pod in claim.pods.values():
        node.touch(*node.claims_of(pod))


def on_unprepared(node: Node, claim: LocalClaim, reply: UnprepareReply) -> None:
    result = reply.result
    if not isinstance(result, Problem):
        claim.grants, claim.ahead_until, claim.excludes_others = (), None, False
        if holder := claim.holder:  # netagent has found its namespace gone.
            sandboxes.end(node, holder)
        enter(node, claim, ClaimPhase.RELEASING)
        if result.holds:
            claim.pending = node.emit(effects.Release(claim.ref, result.holds))
        else:
            if claim.has_holds:  # netagent keeps them back until all is restored and on disk.
                node.reconcile_soon()
            on_released(node, claim, None)
    elif result.obstacle.sandbox or result.code in (Code.INVALID, Code.FAILED):
        for call in list(claim.unprepare_calls):
            _refuse_unprepare(node, claim, call, result)
        claim.drop_retry.after(timing.BACKGROUND, node.now)
        if _is_reallocated(claim):
            claim.last_error = result
            claim.retry.after(timing.QUICK, node.now)
        enter(node, claim, ClaimPhase.PREPARED if result.obstacle.sandbox else ClaimPhase.IDLE)
    elif result.code != Code.PENDING:
        node.lose_netagent(result)


def on_released(node: Node, claim: LocalClaim, problem: Problem | None) -> None:
    """What was not released stays in the journal, and fails no unprepare."""
    if problem and problem != claim.release_error:
        event = effects.EmitEvent(
            "ResourceClaim", claim.ref, Reason.RELEASE_FAILED, problem.message
        )
        node.emit(event)
    claim.release_error, claim.has_holds = problem, problem is not None
    claim.is_leftover = problem is not None
    if problem:
        claim.drop_retry.after(timing.BACKGROUND, node.now)
    else:
        claim.drop_retry.reset()
    enter(node, claim, ClaimPhase.IDLE)
    if not claim.unprepare_calls:
        return
    newcomer = _newcomer(node, claim)
    while claim.unprepare_calls:
        node.emit(effects.Answer(claim.unprepare_calls.pop(), newcomer))
    claim.found, claim.last_error, claim.conflicts = None, None, []
    claim.cdi_requests = frozenset()
    node.emit(effects.DropStatus(claim.ref, claim.outlives_pods and not newcomer))
    hurry_all(node)


def hurry_all(node: Node) -> None:
    """A device or an address may have come free."""
    for claim in node.claims.values():
        if claim.last_error:
            claim.retry.at = node.now
            node.touch(claim)


def settle(node: Node, claim: LocalClaim) -> None:
    for call in list(claim.prepare_calls):
        _answer_prepare(node, claim, call)
    for call in list(claim.unprepare_calls):
        if node.has_come(call.deadline, claim):
            _refuse_unprepare(node, claim, call, node.netagent_error or AT_WORK)
        elif not call.reported and node.has_come(call.asked_at + timing.DETACH_QUIET_S, claim):
            _report_unprepare(node, claim, call, node.netagent_error or AT_WORK)
    if claim.pending is None:
        _advance(node, claim)
    is_wanted = claim.pods or claim.holder or claim.prepare_calls or claim.unprepare_calls
    is_owed = claim.pending or claim.is_leftover or claim.is_suspect or claim.has_holds
    if claim.phase is ClaimPhase.IDLE and not (is_wanted or is_owed or claim.ahead_until):
        del node.claims[claim.ref.uid]
        node.emit(effects.DropStatus(claim.ref, claim.outlives_pods))


def _is_reallocated(claim: LocalClaim) -> bool:
    return bool(claim.grants and claim.found and grants(claim.found.to_attach()) != claim.grants)


def _is_fresh(claim: LocalClaim, call: Call) -> bool:
    is_prepared = claim.phase is ClaimPhase.PREPARED and claim.found and not _is_reallocated(claim)
    return bool(is_prepared) and call.asked_at - claim.checked_at < timing.FRESH_S


def _answer_prepare(node: Node, claim: LocalClaim, call: Call) -> None:
    """The kubelet is slow to retry, so a call waits out what may pass."""
    # Without NRI the runtime would start the pod and tell nicbus nothing.
    blocked = node.runtime_error if claim.grants else None
    refusal = stopping.STOPPING if node.is_stopping else guards.prepare_refusal(node, claim)
    if claim.found and _is_fresh(claim, call) and not (blocked or refusal or claim.unprepare_calls):
        claim.prepare_calls.remove(call)
        allocated = (result.request for result in claim.found.to_attach())
        claim.cdi_requests = frozenset(unlisted.requests(claim.ref.name, allocated))
        node.emit(effects.Answer(call, claim.found))
        return
    if refusal and _is_final(node, claim, call, refusal):
        claim.was_refused = True
        if is_verdict(refusal):
            _report_prepare(node, claim, call, refusal)
        _refuse_prepare(node, claim, call, refusal)
        return
    is_invalid = claim.last_error and claim.last_error.code == Code.INVALID
    problem = (None if is_invalid else node.obstacle) or claim.last_error or refusal or AT_WORK
    # The kubelet can't end a pod while its call waits.
    is_futile = is_verdict(problem) and claim.pods and not node.has_staying_pod(claim.ref.uid)
    is_final = is_invalid or is_futile or node.has_come(call.deadline, claim)
    is_overdue = problem.code != Code.PENDING and node.has_come(
        call.asked_at + timing.QUIET_S, claim
    )
    if is_final or is_overdue:
        _report_prepare(node, claim, call, problem)
    if is_final:
        claim.last_error = claim.last_error or problem
        _refuse_prepare(node, claim, call, problem)


def _is_final(node: Node, claim: LocalClaim, call: Call, refusal: Problem) -> bool:
    if refusal is not guards.POD_UNKNOWN:
        return True
    # Only a group's claim does not name its pods. Any other's have ended, or the watch shows one.
    is_orphan = not (claim.pods or claim.outlives_pods)
    return is_orphan and node.has_come(call.asked_at + timing.QUIET_S, claim)


def _report_prepare(node: Node, claim: LocalClaim, call: Call, problem: Problem) -> None:
    if problem.message not in call.reported:
        call.reported.add(problem.message)
        reason, message = Reason.CLAIM_PREPARE_FAILED, explain(problem)
        node.emit(effects.EmitEvent("ResourceClaim", claim.ref, reason, message))
        if claim.found and not claim.holder:
            devices = not_ready(grants(claim.found.to_attach()), reason, message)
            node.emit(effects.WriteStatus(claim.ref, devices))


def _refuse_prepare(node: Node, claim: LocalClaim, call: Call, problem: Problem) -> None:
    claim.prepare_calls.remove(call)
    node.emit(effects.Answer(call, problem))
    for pod in claim.pods.values():
        pod.is_waiting |= not pod.live_sandbox


def _report_unprepare(node: Node, claim: LocalClaim, call: Call, problem: Problem) -> None:
    """The kubelet only logs an unprepare's error."""
    if problem.message not in call.reported:
        call.reported.add(problem.message)
        reason = Reason.CLAIM_UNPREPARE_FAILED
        message = f"a pod that had the claim stays Terminating: {explain(problem)}"
        node.emit(effects.EmitEvent("ResourceClaim", claim.ref, reason, message))


def _refuse_unprepare(node: Node, claim: LocalClaim, call: Call, problem: Problem) -> None:
    claim.unprepare_calls.remove(call)
    _report_unprepare(node, claim, call, problem)
    node.emit(effects.Answer(call, problem))
    node.touch(*claim.pods.values())


def _advance(node: Node, claim: LocalClaim) -> None:
    match claim.phase:
        case ClaimPhase.IDLE | ClaimPhase.PREPARED:
            _choose(node, claim)
        case ClaimPhase.RESOLVING | ClaimPhase.PREPARING if claim.unprepare_calls or not _is_wanted(
            node, claim
        ):
            claim.last_error = claim.last_error or AT_WORK
            enter(node, claim, ClaimPhase.IDLE)
        case ClaimPhase.RESOLVING:
            _resolve(node, claim)
        case ClaimPhase.PREPARING:
            if not node.obstacle:
                request = m.Prepare(claim.ref, claim.allocations, _running_in(claim))
                claim.pending = node.emit(request)
        case ClaimPhase.UNPREPARING:
            if not node.netagent_error:
                claim.pending = node.emit(m.Unprepare(claim.ref, only_if_idle=True))
        case ClaimPhase.RELEASING:
            raise AssertionError("a claim is RELEASING only while that request is in flight")
        case _:
            assert_never(claim.phase)


def _choose(node: Node, claim: LocalClaim) -> None:
    is_wanted = _is_wanted(node, claim)
    if claim.unprepare_calls or (
        _should_drop(node, claim, is_wanted=is_wanted) and node.has_come(claim.drop_retry.at, claim)
    ):
        enter(node, claim, ClaimPhase.UNPREPARING)
    elif is_wanted:
        if node.has_come(claim.retry.at, claim):
            # An allocation can't change while it is reserved for a pod that has not ended.
            found, claim.is_leftover = claim.found, False
            if not (
                node.watch_is_current and found and any(map(found.is_reserved_for, claim.pods))
            ):
                claim.found = None
            enter(node, claim, ClaimPhase.RESOLVING)
    elif claim.is_suspect:
        claim.pending = node.emit(effects.ReadClaim(claim.ref))


def _is_wanted(node: Node, claim: LocalClaim) -> bool:
    """Whether anybody waits for it to be prepared, or prepared anew."""
    if any(not _is_fresh(claim, call) for call in claim.prepare_calls):
        return True
    error = claim.last_error
    for uid, pod in claim.pods.items():
        need = pod.needs[claim.ref.name]
        is_attaching = uid in node.attaching and pod is not claim.holder and not error
        if is_attaching and need and need.to_attach and not claim.is_prepared_for(need):
            return True
        # It is tried on between the kubelet's calls, so that the pod can be woken.
        is_waiting = pod.is_waiting and pod.is_staying
        if error and is_retryable(error) and is_waiting and not _is_refused(node, pod):
            return True
    is_ahead = claim.ahead_until is not None and node.now < claim.ahead_until
    return is_ahead and bool(claim.pods) and not error and claim.phase is not ClaimPhase.PREPARED


def _should_drop(node: Node, claim: LocalClaim, *, is_wanted: bool) -> bool:
    # The kubelet unprepares only what it has asked for.
    if not (claim.pods or is_wanted) and (claim.is_leftover or claim.ahead_until is not None):
        return True
    # The kubelet does not ask again for a claim that it takes for prepared.
    if _is_reallocated(claim) and not claim.holder:
        return True
    if claim.release_error and not is_wanted and claim.phase is ClaimPhase.IDLE:
        return True
    may_be_in_use = claim.holder or any(one.started for one in _found_in(claim))
    if not (claim.has_holds or claim.excludes_others) or may_be_in_use:
        return False
    # A claim that is not progressing keeps no address that another could use.
    if claim.phase is ClaimPhase.IDLE:
        return is_verdict(claim.last_error) or bool(claim.last_error and not is_wanted)
    if claim.prepare_calls or is_wanted:
        return False
    if claim.ahead_until is not None and node.has_come(claim.ahead_until, claim):
        return True
    return bool(claim.pods) and all(_is_stalled(node, pod) for pod in claim.pods.values())


def _is_refused(node: Node, pod: PodState) -> bool:
    return not pod.live_sandbox and guards.refusal(node, pod) is not None


def _is_stalled(node: Node, pod: PodState) -> bool:
    if _is_refused(node, pod):
        return True
    errors = (pod.last_error, *(claim.last_error for claim in node.claims_of(pod)))
    return pod.ref.uid not in node.attaching and any(map(is_verdict, errors))


def _found_in(claim: LocalClaim) -> list[SandboxState]:
    """The sandboxes in which DraNet or a lost journal may have left the claim's devices."""
    live = (pod.live_sandbox for pod in claim.pods.values() if pod is not claim.holder)
    return [sandbox for sandbox in live if sandbox and sandbox.found]


def _running_in(claim: LocalClaim) -> m.Sandbox | None:
    return next((sandbox.ref for sandbox in _found_in(claim)), None)


def _resolve(node: Node, claim: LocalClaim) -> None:
    if (found := claim.found) is None:
        claim.pending = node.emit(effects.ReadClaim(claim.ref))
    elif _is_reallocated(claim):
        enter(node, claim, ClaimPhase.UNPREPARING)
    elif not found.to_attach():
        _succeed(node, claim)
    elif claim.prepare_calls and guards.prepare_refusal(node, claim):
        return  # No address is taken for a pod that may yet be refused.
    elif not node.obstacle:
        request = effects.Resolve(claim.ref, found, _avoided(claim), _running_in(claim))
        claim.pending = node.emit(request)
    else:
        try:
            user_configs(found)  # A bad config need not wait to be refused.
        except Refused as refusal:
            _fail(node, claim, refusal.problem)
