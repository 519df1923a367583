"""The phases Unpreparing and Releasing, and the end of a claim's record."""

from nicbus.base.reasons import Reason
from nicbus.bus import claim_messages
from nicbus.bus.messages import Code, Problem
from nicbus_plugin.lifecycle import effects, timing
from nicbus_plugin.lifecycle.claims import demand, kubelet_calls, prepare
from nicbus_plugin.lifecycle.fast_paths import head_start
from nicbus_plugin.lifecycle.inputs import ClaimRead, UnprepareReply
from nicbus_plugin.lifecycle.sandboxes import lifetime
from nicbus_plugin.lifecycle.state.claim_phases import Idle, Prepared, Releasing, Unpreparing
from nicbus_plugin.lifecycle.state.moves import move_claim
from nicbus_plugin.lifecycle.state.node import Node
from nicbus_plugin.lifecycle.state.records import ClaimRecord


def on_suspect_read(node: Node, claim: ClaimRecord, reply: ClaimRead) -> None:
    """A claim in the journal is a leftover unless it is allocated here and reserved for a pod."""
    claim.suspect_read, was_suspect = None, claim.is_suspect
    manifest = prepare.take_manifest(claim, reply)
    if not was_suspect or isinstance(reply.result, Problem):
        return
    if isinstance(manifest, Problem):
        claim.is_leftover = True
    else:
        is_here = any(result.pool == node.name for result in manifest.to_attach())
        has_pod = any(user.resource == "pods" for user in manifest.status.reserved_for)
        claim.is_leftover = not (is_here and has_pod)


def advance_unpreparing(node: Node, claim: ClaimRecord, phase: Unpreparing) -> None:
    if not node.netagent_error:
        phase.request = node.emit(claim_messages.Unprepare(claim.ref, only_if_idle=True))


def on_unprepared(
    node: Node, claim: ClaimRecord, phase: Unpreparing, reply: UnprepareReply
) -> None:
    phase.request, result = None, reply.result
    if not isinstance(result, Problem):
        _release_holds(node, claim, result.holds)
    elif result.obstacle.sandbox or result.code in (Code.INVALID, Code.FAILED):
        _on_unprepare_refused(node, claim, result)
    elif result.code != Code.PENDING:
        node.lose_netagent(result)


def _release_holds(node: Node, claim: ClaimRecord, holds: tuple[claim_messages.Hold, ...]) -> None:
    claim.grants, claim.excludes_others = (), False
    head_start.end(claim)
    if claim.holder:  # netagent has found the holder's namespace gone.
        lifetime.end(node, claim.holder)
    if holds:
        move_claim(node, claim, Releasing(node.emit(effects.Release(claim.ref, holds))))
        return
    if claim.has_holds:  # netagent keeps them back until all is restored and on disk.
        node.reconcile_soon()
    on_released(node, claim, None)


def _on_unprepare_refused(node: Node, claim: ClaimRecord, problem: Problem) -> None:
    for call in list(claim.unprepare_calls):
        kubelet_calls.refuse_unprepare(node, claim, call, problem)
    claim.drop_retry.back_off(timing.BACKGROUND, node.now)
    if demand.is_reallocated(claim):
        claim.last_error = problem
        claim.retry.back_off(timing.QUICK, node.now)
    move_claim(node, claim, Prepared() if problem.obstacle.sandbox else Idle())


def on_released(node: Node, claim: ClaimRecord, problem: Problem | None) -> None:
    """A hold that was not released stays in the journal for another try, and fails no unprepare."""
    if problem and problem != claim.release_error:
        reason = Reason.RELEASE_FAILED
        node.emit(effects.EmitEvent("ResourceClaim", claim.ref, reason, problem.message))
    claim.release_error = problem
    claim.has_holds = claim.is_leftover = problem is not None
    if problem:
        claim.drop_retry.back_off(timing.BACKGROUND, node.now)
    else:
        claim.drop_retry.reset()
    move_claim(node, claim, Idle())
    if claim.unprepare_calls:
        _answer_unprepares(node, claim)


def _answer_unprepares(node: Node, claim: ClaimRecord) -> None:
    refusal = kubelet_calls.newcomer_refusal(node, claim)
    while claim.unprepare_calls:
        node.emit(effects.Answer(claim.unprepare_calls.pop(), refusal))
    claim.manifest, claim.last_error, claim.conflicts = None, None, []
    claim.cdi_requests = frozenset()
    # The addresses are free now, and may pass to another pod before this pod is seen to end.
    must_clear = must_clear_status(claim) or node.has_policy_crd
    node.emit(effects.DropStatus(claim.ref, must_clear and not refusal))
    prepare.hurry_all(node)


def forget_if_unused(node: Node, claim: ClaimRecord) -> None:
    if not claim.is_idle or claim.request or head_start.is_responsible_for(claim):
        return
    has_users = claim.pods or claim.holder or claim.prepare_calls or claim.unprepare_calls
    may_be_journalled = claim.is_leftover or claim.is_suspect or claim.has_holds
    if not (has_users or may_be_journalled):
        del node.claims[claim.ref.uid]
        node.emit(effects.DropStatus(claim.ref, must_clear_status(claim)))


def must_clear_status(claim: ClaimRecord) -> bool:
    """The API server clears a status with the allocation, but a group's claim stays allocated."""
    return claim.outlives_pods
