"""The only functions that change a phase. Each checks the move against its table."""

from collections.abc import Collection

from nicbus_plugin.lifecycle.state import claim_phases, pod_phases, sandbox_phases
from nicbus_plugin.lifecycle.state.node import Node
from nicbus_plugin.lifecycle.state.records import ClaimRecord, PodRecord, SandboxRecord


class IllegalTransition(Exception):
    """A fault in nicbus. The plugin exits, and its restart rebuilds the state."""


def move_pod(node: Node, pod: PodRecord, phase: pod_phases.Phase) -> None:
    before = type(pod.phase)
    _check("pod", pod.ref, before, type(phase), pod_phases.TRANSITIONS[before])
    pod.phase = phase
    if type(phase) is not before:
        node.touch(*node.claims_of(pod))


def move_claim(node: Node, claim: ClaimRecord, phase: claim_phases.Phase) -> None:
    before = type(claim.phase)
    _check("claim", claim.ref, before, type(phase), claim_phases.TRANSITIONS[before])
    claim.phase, claim.moved_in_step = phase, node.step
    node.touch(claim, *claim.pods.values())


def move_sandbox(sandbox: SandboxRecord, phase: sandbox_phases.Phase) -> None:
    before = type(sandbox.phase)
    _check("sandbox", sandbox.ref.id, before, type(phase), sandbox_phases.TRANSITIONS[before])
    sandbox.phase = phase


def _check(kind: str, name: object, before: type, after: type, legal: Collection[type]) -> None:
    if after not in legal:
        raise IllegalTransition(
            f"{kind} {name} can't go from {before.__name__} to {after.__name__}"
        )
