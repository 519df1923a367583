"""Compares a claim's phase with what is wanted of it, and takes the next step."""

from typing import assert_never

from nicbus_plugin.lifecycle import effects, inputs
from nicbus_plugin.lifecycle.claims import demand, kubelet_calls, prepare, release
from nicbus_plugin.lifecycle.problems import AT_WORK
from nicbus_plugin.lifecycle.state.claim_phases import (
    Idle,
    Prepared,
    Preparing,
    Releasing,
    Resolving,
    Unpreparing,
)
from nicbus_plugin.lifecycle.state.moves import move_claim
from nicbus_plugin.lifecycle.state.node import Node
from nicbus_plugin.lifecycle.state.records import ClaimRecord


def settle(node: Node, claim: ClaimRecord) -> None:
    kubelet_calls.answer_those_due(node, claim)
    if claim.request is None:
        _advance(node, claim)
    release.forget_if_unused(node, claim)


def _advance(node: Node, claim: ClaimRecord) -> None:
    match phase := claim.phase:
        case Idle() | Prepared():
            _begin_next_work(node, claim)
        case Resolving() | Preparing() if _is_called_off(node, claim):
            claim.last_error = claim.last_error or AT_WORK
            move_claim(node, claim, Idle())
        case Resolving():
            prepare.advance_resolving(node, claim, phase)
        case Preparing():
            prepare.advance_preparing(node, claim, phase)
        case Unpreparing():
            release.advance_unpreparing(node, claim, phase)
        case Releasing():
            pass  # The phase begins with its request, and ends with the reply.
        case _:
            assert_never(phase)


def _is_called_off(node: Node, claim: ClaimRecord) -> bool:
    return bool(claim.unprepare_calls) or not demand.is_wanted(node, claim)


def _begin_next_work(node: Node, claim: ClaimRecord) -> None:
    is_wanted = demand.is_wanted(node, claim)
    if claim.unprepare_calls or (
        demand.should_drop(node, claim, is_wanted=is_wanted)
        and node.has_come(claim.drop_retry.at, claim)
    ):
        move_claim(node, claim, Unpreparing())
    elif is_wanted:
        if node.has_come(claim.retry.at, claim):
            prepare.begin(node, claim)
    elif claim.is_suspect:
        claim.suspect_read = node.emit(effects.ReadClaim(claim.ref))


def on_reply(node: Node, reply: inputs.ClaimReply) -> None:
    claim = node.claims.get(reply.request.claim.uid)
    if claim is None or claim.request is not reply.request:
        return
    node.touch(claim)
    match claim.phase, reply:
        case Resolving() as resolving, inputs.ClaimRead() as read:
            prepare.on_read(node, claim, resolving, read)
        case Resolving(), inputs.Resolved() as resolved:
            prepare.on_resolved(node, claim, resolved)
        case Preparing() as preparing, inputs.PrepareReply() as prepared:
            prepare.on_prepared(node, claim, preparing, prepared)
        case Unpreparing() as unpreparing, inputs.UnprepareReply() as unprepared:
            release.on_unprepared(node, claim, unpreparing, unprepared)
        case Releasing(), inputs.Released(result=problem):
            release.on_released(node, claim, problem)
        case Idle() | Prepared(), inputs.ClaimRead() as read:
            release.on_suspect_read(node, claim, read)
