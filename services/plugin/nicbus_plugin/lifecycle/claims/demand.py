"""Whether a claim is wanted, and whether it should be dropped though the kubelet has not asked."""

from nicbus_plugin.lifecycle import start_guards, timing
from nicbus_plugin.lifecycle.calls import Call
from nicbus_plugin.lifecycle.fast_paths import early_answer, head_start
from nicbus_plugin.lifecycle.needs import grants
from nicbus_plugin.lifecycle.problems import is_retryable, is_verdict
from nicbus_plugin.lifecycle.state.claim_phases import Prepared
from nicbus_plugin.lifecycle.state.doubts import Doubt
from nicbus_plugin.lifecycle.state.node import Node
from nicbus_plugin.lifecycle.state.records import ClaimRecord, PodRecord, SandboxRecord


def is_reallocated(claim: ClaimRecord) -> bool:
    """Whether the claim now has other devices than those that netagent has for it."""
    if not (claim.grants and claim.manifest):
        return False
    return grants(claim.manifest.to_attach()) != claim.grants


def is_fresh_for(claim: ClaimRecord, call: Call) -> bool:
    """Whether the claim was prepared recently enough to answer the call with no new check."""
    if not (isinstance(claim.phase, Prepared) and claim.manifest) or is_reallocated(claim):
        return False
    return call.asked_at - claim.phase.checked_at < timing.FRESH_S


def is_wanted(node: Node, claim: ClaimRecord) -> bool:
    """Whether anybody waits for the claim to be prepared, or prepared anew."""
    return (
        any(not is_fresh_for(claim, call) for call in claim.prepare_calls)
        or any(_is_wanted_by(node, claim, pod) for pod in claim.pods.values())
        or head_start.wants(node, claim)
        or early_answer.wants(claim)
    )


def _is_wanted_by(node: Node, claim: ClaimRecord, pod: PodRecord) -> bool:
    if claim.last_error:
        # The claim is retried between the kubelet's calls, so that the pod can be woken.
        is_waiting = pod.is_waiting and pod.is_staying
        return is_waiting and is_retryable(claim.last_error) and not _is_refused(node, pod)
    if not pod.is_attaching or pod is claim.holder:
        return False
    need = pod.needs[claim.ref.name]
    return bool(need and need.to_attach and not claim.is_prepared_for(need))


def should_drop(node: Node, claim: ClaimRecord, *, is_wanted: bool) -> bool:
    # The kubelet unprepares only what it has asked for.
    is_unknown_to_kubelet = claim.is_leftover or head_start.is_responsible_for(claim)
    if is_unknown_to_kubelet and not (claim.pods or is_wanted):
        return True
    # The kubelet does not ask again for a claim that it takes for prepared.
    if is_reallocated(claim) and not claim.holder:
        return True
    if claim.release_error and claim.is_idle and not is_wanted:
        return True
    return _keeps_address_in_vain(node, claim, is_wanted=is_wanted)


def _keeps_address_in_vain(node: Node, claim: ClaimRecord, *, is_wanted: bool) -> bool:
    """A claim that is not progressing may keep no address that another pod could use."""
    if not (claim.has_holds or claim.excludes_others) or claim.holder:
        return False
    if any(sandbox.has_had_container for sandbox in sandboxes_to_search(claim)):
        return False  # The address may be in use there.
    if claim.is_idle:
        return is_verdict(claim.last_error) or bool(claim.last_error and not is_wanted)
    if claim.prepare_calls or is_wanted:
        return False
    if head_start.has_expired(node, claim):
        return True
    return bool(claim.pods) and all(_is_stalled(node, pod) for pod in claim.pods.values())


def _is_refused(node: Node, pod: PodRecord) -> bool:
    return not pod.live_sandbox and start_guards.refusal(node, pod) is not None


def _is_stalled(node: Node, pod: PodRecord) -> bool:
    if _is_refused(node, pod):
        return True
    errors = (pod.last_error, *(claim.last_error for claim in node.claims_of(pod)))
    return not pod.is_attaching and any(map(is_verdict, errors))


def sandboxes_to_search(claim: ClaimRecord) -> list[SandboxRecord]:
    """The sandboxes in which DraNet or a lost journal may have left the claim's devices."""
    live = (pod.live_sandbox for pod in claim.pods.values() if pod is not claim.holder)
    return [sandbox for sandbox in live if sandbox and Doubt.HAS_STRAY_DEVICES in sandbox.doubts]
