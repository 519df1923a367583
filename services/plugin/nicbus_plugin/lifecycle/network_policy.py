"""No device is attached until its pod's network policy is known. The rules go with the attach.

The plugin's `policy` package works the rules out. It is told here which pods to follow.
"""

from nicbus.base.reasons import Reason
from nicbus.bus.messages import Problem
from nicbus_plugin.lifecycle import effects
from nicbus_plugin.lifecycle.inputs import PolicyKnown
from nicbus_plugin.lifecycle.problems import POLICY_AT_WORK, is_verdict
from nicbus_plugin.lifecycle.state.node import Node
from nicbus_plugin.lifecycle.state.records import PodRecord


def settle(node: Node, pod: PodRecord) -> None:
    if node.enforces_policy and (wish := _wish(node, pod)) != pod.policy_wish:
        pod.policy_wish = wish
        node.emit(wish or effects.DropPolicy(pod.ref))


def _wish(node: Node, pod: PodRecord) -> effects.FollowPolicy | None:
    sandbox = pod.live_sandbox
    attachments = tuple(sandbox.attachments.values()) if sandbox else ()
    if not pod.to_attach or (pod.has_ended and not attachments):
        return None
    if not pod.is_read:  # Rules for only some of its claims would leave the others open.
        return pod.policy_wish
    had_rules = pod.policy_wish.had_rules if pod.policy_wish else pod.has_rules
    attached_in = sandbox.ref if sandbox and attachments else None
    return effects.FollowPolicy(_subject(node, pod), attached_in, attachments, had_rules)


def _subject(node: Node, pod: PodRecord) -> effects.PolicySubject:
    spaces = (
        (claim.ref.uid, grant, space)
        for claim in node.claims_of(pod)
        for grant, space in claim.spaces
    )
    return effects.PolicySubject(pod.ref, tuple(pod.to_attach), tuple(spaces))


def obstacle(node: Node, pod: PodRecord) -> Problem | None:
    """Why no device may be attached to the pod now."""
    if not (node.enforces_policy and pod.to_attach):
        return None
    known = pod.policy_known
    return known.problem if known and known.subject == _subject(node, pod) else POLICY_AT_WORK


def on_known(node: Node, known: PolicyKnown) -> None:
    if (pod := node.pods.get(known.subject.pod.uid)) is None:
        return
    before, pod.policy_known = pod.policy_known, known
    if known.has_rules is not None:
        pod.has_rules = known.has_rules
    node.touch(pod)
    # A pod that waits for its devices gets its Event from the attach.
    is_running = pod.sandbox and pod.sandbox.attachments and pod.is_staying
    problem = known.problem
    if problem and is_verdict(problem) and is_running and problem != (before and before.problem):
        node.emit(effects.EmitEvent("Pod", pod.ref, Reason.POLICY_FAILED, problem.message))
