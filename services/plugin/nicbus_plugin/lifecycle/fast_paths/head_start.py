"""The head start: one silent attempt to prepare a new pod's claims before the kubelet asks.

The kubelet is still busy with the pod's volumes then. `offer` is the entry point.
"""

from collections.abc import Iterable

from nicbus_plugin.lifecycle import start_guards
from nicbus_plugin.lifecycle.state.claim_phases import Preparing, Resolving
from nicbus_plugin.lifecycle.state.node import Node
from nicbus_plugin.lifecycle.state.records import ClaimRecord, PodRecord

# Behind this many claims the kubelet is slow to ask, and would have each checked a second time.
MOST_PREPARING = 8
# How long a claim that the kubelet has not asked for keeps its addresses.
_LASTS_S = 30.0


def offer(node: Node, pod: PodRecord, claims: Iterable[ClaimRecord]) -> None:
    """The pod's claims have just been read."""
    is_new = pod.is_pending and not pod.sandbox
    if not is_new or node.obstacle or node.is_stopping or start_guards.refusal(node, pod):
        return
    if sum(_is_ahead_in_line(node, claim) for claim in node.claims.values()) >= MOST_PREPARING:
        return
    for claim in claims:
        if claim.is_idle and not claim.prepare_calls:
            claim.head_start_until, claim.last_error = node.now + _LASTS_S, None


def _is_ahead_in_line(node: Node, claim: ClaimRecord) -> bool:
    """It is being prepared, or is prepared and the kubelet is yet to ask for it."""
    is_unasked = claim.is_prepared and node.now < (claim.head_start_until or 0)
    return is_unasked or isinstance(claim.phase, (Resolving, Preparing))


def end(claim: ClaimRecord) -> None:
    """The kubelet has asked for the claim, a sandbox has it, or it has been unprepared."""
    claim.head_start_until = None


def is_responsible_for(claim: ClaimRecord) -> bool:
    """Whether the plugin must unprepare the claim itself, as the kubelet never asked for it."""
    return claim.head_start_until is not None


def wants(node: Node, claim: ClaimRecord) -> bool:
    if claim.head_start_until is None or node.now >= claim.head_start_until:
        return False
    return bool(claim.pods) and not (claim.last_error or claim.is_prepared)


def has_expired(node: Node, claim: ClaimRecord) -> bool:
    return claim.head_start_until is not None and node.has_come(claim.head_start_until, claim)
