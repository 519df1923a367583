"""Attempts to attach the claims that a sandbox lacks, and reports those that fail."""

from nicbus.base.reasons import Reason
from nicbus.bus.messages import Code, Problem
from nicbus_plugin.lifecycle import effects, network_policy, stopping, timing
from nicbus_plugin.lifecycle.inputs import AttachReply
from nicbus_plugin.lifecycle.needs import Need, not_ready
from nicbus_plugin.lifecycle.problems import explain, is_retryable, is_verdict
from nicbus_plugin.lifecycle.sandboxes import devices, lifetime
from nicbus_plugin.lifecycle.state import unwatched
from nicbus_plugin.lifecycle.state.claim_phases import Idle, Prepared
from nicbus_plugin.lifecycle.state.doubts import Doubt
from nicbus_plugin.lifecycle.state.moves import move_claim
from nicbus_plugin.lifecycle.state.node import Node
from nicbus_plugin.lifecycle.state.records import ClaimRecord, PodRecord, SandboxRecord
from nicbus_plugin.lifecycle.state.sandbox_phases import Admitting, Attaching, Attempt, LinkWait


def advance(node: Node, pod: PodRecord, sandbox: SandboxRecord, lacking: list[Need]) -> None:
    """Begin an attempt if one is due, and ask netagent once the claims are prepared."""
    phase = sandbox.phase
    assert isinstance(phase, (Admitting, Attaching))
    if pod.has_ended:
        phase.attempt = None
        return
    is_unsynced = Doubt.WHAT_IS_ATTACHED in sandbox.doubts
    if sandbox.request or is_unsynced or node.obstacle or not pod.is_read:
        return
    if problem := network_policy.obstacle(node, pod):
        _wait_for_policy(node, pod, sandbox, problem)
        return
    claims = [(need, node.claims[need.claim.uid]) for need in lacking]
    if phase.attempt is None:
        if stopping.forbids_attach(node, pod, sandbox) or not node.has_come(sandbox.retry.at, pod):
            return
        phase.attempt = _begin_attempt(node, pod, sandbox, [claim for _, claim in claims])
    unprepared = [claim for need, claim in claims if not claim.is_prepared_for(need)]
    for claim in unprepared:
        if problem := claim.last_error or _reallocation(claim, sandbox):
            fail(node, pod, sandbox, problem)
            return
    if not unprepared:
        sandbox.request = node.emit(effects.Attach(pod.attach_message(sandbox.ref)))


def _wait_for_policy(node: Node, pod: PodRecord, sandbox: SandboxRecord, problem: Problem) -> None:
    """An attempt goes on through a short wait, as when a prepare has just named the network."""
    if problem.code != Code.PENDING or node.has_come(sandbox.work_began_at + timing.QUIET_S, pod):
        if sandbox.attempt:
            end_attempt(node, pod, sandbox)
        report(node, pod, sandbox, problem)


def _begin_attempt(
    node: Node, pod: PodRecord, sandbox: SandboxRecord, claims: list[ClaimRecord]
) -> Attempt:
    pod.last_error, sandbox.work_began_at = None, node.now
    sandbox.oversight = unwatched.after_attach_began(sandbox.oversight)
    for claim in claims:
        claim.last_error, claim.retry.at = None, node.now
        node.touch(claim)
    return Attempt()


def _reallocation(claim: ClaimRecord, sandbox: SandboxRecord) -> Problem | None:
    """The problem of a claim that this attempt has prepared with devices other than the pod's."""
    if isinstance(claim.phase, Prepared) and claim.phase.checked_at > sandbox.work_began_at:
        claim.manifest = None  # The next attempt reads it again.
        message = f"claim {claim.ref} was allocated anew, for another pod: delete this one"
        return Problem(Code.INVALID, message)
    return None


def on_reply(node: Node, pod: PodRecord, sandbox: SandboxRecord, reply: AttachReply) -> None:
    result = reply.result
    if not isinstance(result, Problem):
        sandbox.doubts.discard(Doubt.IS_ALIVE)
        sandbox.retry.reset()
        devices.gain(node, pod, result.attachments)
    elif result.code == Code.PENDING:
        if result.obstacle.link_not_ready and (attempt := sandbox.attempt):
            attempt.link_wait = attempt.link_wait or LinkWait(node.now, result)
    elif result.code == Code.UNREACHABLE:
        node.lose_netagent(result)
    elif result.code == Code.NOT_PREPARED:
        for claim in node.claims_of(pod):
            if claim.ref.uid in result.obstacle.claim_uids:
                _on_not_prepared(node, pod, claim)
    elif result.obstacle.netns_missing and Doubt.IS_ALIVE in sandbox.doubts:
        lifetime.end(node, pod)
    else:
        fail(node, pod, sandbox, result)


def _on_not_prepared(node: Node, pod: PodRecord, claim: ClaimRecord) -> None:
    """netagent has lost the claim. The attempt goes on, and has it prepared again."""
    if claim.holder is pod:
        devices.lose(node, pod, claim.ref.uid)
    if claim.is_prepared:
        move_claim(node, claim, Idle())
    node.touch(claim)


def fail(node: Node, pod: PodRecord, sandbox: SandboxRecord, problem: Problem) -> None:
    pod.last_error = problem
    sandbox.retry.back_off(timing.COSTLY if is_retryable(problem) else timing.DISTURBING, node.now)
    end_attempt(node, pod, sandbox)
    if is_verdict(problem):
        report(node, pod, sandbox, problem)


def end_attempt(node: Node, pod: PodRecord, sandbox: SandboxRecord) -> None:
    if isinstance(sandbox.phase, (Admitting, Attaching)):
        sandbox.phase.attempt = None
    node.touch(pod, *node.claims_of(pod))


def report(node: Node, pod: PodRecord, sandbox: SandboxRecord, problem: Problem) -> None:
    """Put the problem in an Event on the pod and in its claims' statuses, unless it is a repeat."""
    if problem.message == sandbox.last_reported or pod.has_ended:
        return
    sandbox.last_reported = problem.message
    is_specific = problem.reason in (Reason.RDMA_ATTACH_FAILED, Reason.POLICY_FAILED)
    reason = Reason(problem.reason) if is_specific else Reason.ATTACH_FAILED
    node.emit(effects.EmitEvent("Pod", pod.ref, reason, explain(problem)))
    for need in pod.to_attach:
        if not node.claims[need.claim.uid].holder:  # Else the status is the holder's.
            statuses = not_ready(need.to_attach, reason, problem.message)
            node.emit(effects.WriteStatus(need.claim, statuses))
