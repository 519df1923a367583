"""The phases Resolving and Preparing: their requests, and what follows from each reply."""

from nicbus.bus import claim_messages
from nicbus.bus import messages as m
from nicbus.bus.messages import Code, Problem, Ref, Refused
from nicbus.kube.claims import Claim
from nicbus_plugin.lifecycle import effects, start_guards, timing
from nicbus_plugin.lifecycle.claims import demand
from nicbus_plugin.lifecycle.configs import user_configs
from nicbus_plugin.lifecycle.fast_paths import early_answer
from nicbus_plugin.lifecycle.inputs import ClaimRead, PrepareReply, Resolved
from nicbus_plugin.lifecycle.needs import excludes_others, grants, spaces
from nicbus_plugin.lifecycle.pods import reading, users, waking
from nicbus_plugin.lifecycle.sandboxes import lifetime
from nicbus_plugin.lifecycle.state.claim_phases import (
    Idle,
    Prepared,
    Preparing,
    Resolving,
    Unpreparing,
)
from nicbus_plugin.lifecycle.state.moves import move_claim
from nicbus_plugin.lifecycle.state.node import Node
from nicbus_plugin.lifecycle.state.records import ClaimRecord


def begin(node: Node, claim: ClaimRecord) -> None:
    # An allocation can't change while it is reserved for a pod that has not ended.
    is_reserved = claim.manifest and any(map(claim.manifest.is_reserved_for, claim.pods))
    if not (node.watch_is_current and is_reserved):
        claim.manifest = None
    claim.is_leftover = False
    move_claim(node, claim, Resolving())


def advance_resolving(node: Node, claim: ClaimRecord, phase: Resolving) -> None:
    if (manifest := claim.manifest) is None:
        phase.request = node.emit(effects.ReadClaim(claim.ref))
    elif demand.is_reallocated(claim):
        move_claim(node, claim, Unpreparing())
    elif not manifest.to_attach():
        _succeed(node, claim)
    elif claim.prepare_calls and start_guards.prepare_refusal(node, claim):
        return  # No address is taken for a pod that may yet be refused.
    elif not node.obstacle:
        request = effects.Resolve(
            claim.ref,
            manifest,
            _avoided(claim),
            _running_in(claim),
            has_failed=claim.has_failed or claim.last_error is not None,
            was_prepared=bool(claim.grants),
        )
        phase.request = node.emit(request)
    else:
        try:
            user_configs(manifest)  # A bad config need not wait to be refused.
        except Refused as refusal:
            _fail(node, claim, refusal.problem)


def advance_preparing(node: Node, claim: ClaimRecord, phase: Preparing) -> None:
    if not node.obstacle:
        phase.request = node.emit(
            claim_messages.Prepare(claim.ref, phase.allocations, _running_in(claim))
        )


def _running_in(claim: ClaimRecord) -> m.Sandbox | None:
    return next((sandbox.ref for sandbox in demand.sandboxes_to_search(claim)), None)


def _avoided(claim: ClaimRecord) -> tuple[str, ...]:
    return tuple(ip for conflict in claim.conflicts for ip in conflict.obstacle.addresses)


def take_manifest(claim: ClaimRecord, reply: ClaimRead) -> Claim | Problem:
    """Keep the claim that was read. Returns it, or why it is of no use."""
    claim.is_suspect = False
    manifest = _usable(claim.ref, reply.result)
    if not isinstance(manifest, Problem):
        claim.manifest, claim.outlives_pods = manifest, manifest.is_reserved_for_group
    return manifest


def _usable(ref: Ref, manifest: Claim | Problem | None) -> Claim | Problem:
    if isinstance(manifest, Problem):
        return manifest
    if manifest is None or manifest.metadata.uid != ref.uid:
        fate = "deleted" if manifest is None else "replaced by another of the same name"
        return Problem(Code.INVALID, f"claim {ref} was {fate}: delete its pod")
    if manifest.status.allocation is None:
        return Problem(Code.INVALID, f"claim {ref} is not allocated")
    return manifest


def on_read(node: Node, claim: ClaimRecord, phase: Resolving, reply: ClaimRead) -> None:
    phase.request = None
    manifest = take_manifest(claim, reply)
    if isinstance(manifest, Problem):
        _fail(node, claim, manifest)
        return
    users.learn_from(node, manifest)
    if claim.prepare_calls:
        for pod in claim.pods.values():
            reading.hurry_for_kubelet(node, pod)


def on_resolved(node: Node, claim: ClaimRecord, reply: Resolved) -> None:
    if not isinstance(reply.result, Problem):
        move_claim(node, claim, Preparing(reply.result))
        claim.manifest = reply.request.manifest
        return
    problem = reply.result
    if claim.conflicts:
        message = f"{claim.conflicts[-1].message}. Also, {problem.message}"
        problem = Problem(problem.code, message, problem.reason)
        claim.conflicts = []  # The next attempt starts afresh: those addresses may be free by then.
    _fail(node, claim, problem)


def on_prepared(node: Node, claim: ClaimRecord, phase: Preparing, reply: PrepareReply) -> None:
    phase.request, result = None, reply.result
    if not isinstance(result, Problem):
        claim.grants, claim.spaces = grants(phase.allocations), spaces(phase.allocations)
        claim.excludes_others = excludes_others(phase.allocations)
        _succeed(node, claim)
        return
    early_answer.on_problem(node, claim, phase, result)
    if result.code == Code.UNREACHABLE:
        node.lose_netagent(result)
    elif result.obstacle.netns_missing and (searched := reply.request.running_in):
        lifetime.on_netns_missing(node, searched)
    elif result.code == Code.ADDRESS_IN_USE and _can_try_another_address(claim, phase, result):
        _on_conflict(node, claim, result)
    elif result.code != Code.PENDING:
        _fail(node, claim, result)


def _can_try_another_address(claim: ClaimRecord, phase: Preparing, conflict: Problem) -> bool:
    pools = (allocation.config.ipam for allocation in phase.allocations)
    is_pooled = any(pool and pool.ranges for pool in pools)
    return is_pooled and not set(conflict.obstacle.addresses) <= set(_avoided(claim))


def _on_conflict(node: Node, claim: ClaimRecord, conflict: Problem) -> None:
    claim.conflicts.append(conflict)
    if len(claim.conflicts) <= timing.QUIET_CONFLICTS:
        move_claim(node, claim, Resolving())
    else:
        message = f"{claim.conflicts[0].message}. So were the pool's next addresses that were tried"
        _fail(node, claim, Problem(conflict.code, message))


def _succeed(node: Node, claim: ClaimRecord) -> None:
    had_failed = claim.last_error is not None
    claim.last_error, claim.release_error, claim.conflicts = None, None, []
    claim.has_failed = False
    early_answer.end(claim)
    claim.retry.reset()
    move_claim(node, claim, Prepared(checked_at=node.now))
    if had_failed:
        for pod in claim.pods.values():
            waking.unblock(node, pod)


def _fail(node: Node, claim: ClaimRecord, problem: Problem) -> None:
    is_cheap = isinstance(claim.phase, Preparing) and problem.code == Code.UNAVAILABLE
    is_quick = problem.code == Code.UNREACHABLE or (is_cheap and not claim.has_holds)
    backoff = timing.QUICK if is_quick and claim.prepare_calls else timing.COSTLY
    claim.retry.back_off(backoff, node.now)
    early_answer.on_failed(node, claim, problem)
    claim.last_error, claim.has_failed = problem, True
    claim.drop_retry.reset()
    move_claim(node, claim, Idle())
    for pod in claim.pods.values():
        node.touch(*node.claims_of(pod))


def hurry_all(node: Node) -> None:
    """Retry every claim that has failed: a device or an address may have come free."""
    for claim in node.claims.values():
        if claim.last_error:
            claim.retry.at = node.now
            node.touch(claim)
