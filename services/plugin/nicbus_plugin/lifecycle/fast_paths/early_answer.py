"""The early answer: the kubelet's prepare returns while the rest of the address probe runs.

The kubelet mounts a pod's volumes, prepares its claims and has its sandbox made, one after the
other. The head start hides the probe behind the volumes. For a pod with none, this hides it behind
the sandbox. The claim stays Preparing, so no attach is asked for until the probe has passed.

An owner answers before netagent says that the addresses look free, unless a frame was lost. Then
the early answer was mistaken. The claim goes on as after any conflict, to its pool's next address
or to an Event, and the pod's containers wait for it as for a slow attach.
"""

import math

from nicbus.base.reasons import Reason
from nicbus.bus.messages import Problem
from nicbus_plugin.lifecycle import effects, timing
from nicbus_plugin.lifecycle.problems import is_verdict
from nicbus_plugin.lifecycle.state.claim_phases import Preparing
from nicbus_plugin.lifecycle.state.node import Node
from nicbus_plugin.lifecycle.state.records import ClaimRecord, EarlyAnswer, PodRecord


def on_problem(node: Node, claim: ClaimRecord, phase: Preparing, reply: Problem) -> None:
    """netagent has answered a prepare with something other than success."""
    if not reply.obstacle.looks_free:
        phase.looks_free_at = -math.inf
    elif phase.looks_free_at == -math.inf:
        phase.looks_free_at = node.now
    if claim.early_answer and is_verdict(reply):
        claim.early_answer = EarlyAnswer.MISTAKEN


def can_be_given(node: Node, claim: ClaimRecord) -> bool:
    if not isinstance(claim.phase, Preparing) or node.obstacle:
        return False
    return node.now - claim.phase.looks_free_at < timing.FRESH_S


def on_granted(claim: ClaimRecord) -> None:
    claim.early_answer = None if claim.is_prepared else EarlyAnswer.GIVEN


def on_failed(node: Node, claim: ClaimRecord, problem: Problem) -> None:
    """No call of the kubelet is left to carry the claim's Event."""
    if claim.early_answer and is_verdict(problem) and not claim.has_failed:
        reason = Reason.CLAIM_PREPARE_FAILED
        node.emit(effects.EmitEvent("ResourceClaim", claim.ref, reason, problem.message))


def end(claim: ClaimRecord) -> None:
    """The claim is prepared, or the kubelet has called about it again."""
    claim.early_answer = None


def wants(claim: ClaimRecord) -> bool:
    """The kubelet takes the claim for prepared, so its prepare goes on with no call waiting."""
    return bool(claim.early_answer) and not (claim.last_error or claim.is_prepared)


def was_mistaken(node: Node, pod: PodRecord) -> bool:
    """If so, another probe must begin, and the runtime is not kept waiting for it."""
    return any(
        claim.early_answer is EarlyAnswer.MISTAKEN and not claim.is_prepared
        for claim in node.claims_of(pod)
    )
