"""Has netagent take the devices back from a sandbox that has stopped.

The runtime need not wait for that: netagent's pin keeps the namespace alive.
"""

from nicbus.base.reasons import Reason
from nicbus.bus import claim_messages
from nicbus.bus import messages as m
from nicbus.bus.messages import Code, Problem
from nicbus_plugin.lifecycle import effects, timing
from nicbus_plugin.lifecycle.inputs import DetachReply
from nicbus_plugin.lifecycle.sandboxes import lifetime
from nicbus_plugin.lifecycle.state.node import Node
from nicbus_plugin.lifecycle.state.records import Detach


def take_back(node: Node, ref: m.Sandbox) -> None:
    """Nothing runs in the sandbox any more, though its namespace may still be there."""
    pod = node.pod(ref.pod)
    sandbox = pod.sandbox_with_id(ref.id)
    had_devices = bool(sandbox and sandbox.attachments)
    detach = node.detaches[ref.id] = Detach(ref, node.now, is_worth_an_event=had_devices)
    _advance(node, detach)
    if sandbox:
        lifetime.end(node, pod)


def advance_all(node: Node) -> None:
    for detach in node.detaches.values():
        _advance(node, detach)


def _advance(node: Node, detach: Detach) -> None:
    if not (problem := node.netagent_error):
        detach.request = detach.request or node.emit(claim_messages.Detach(detach.sandbox))
    elif detach.is_worth_an_event and node.now > detach.since + timing.DETACH_QUIET_S:
        detach.is_worth_an_event = False
        message = f"{problem.message}: the pod's devices return once it is back"
        node.emit(effects.EmitEvent("Pod", detach.sandbox.pod, Reason.DETACH_FAILED, message))


def on_reply(node: Node, reply: DetachReply) -> None:
    detach, result = node.detaches.get(reply.request.sandbox.id), reply.result
    if detach is None or detach.request is not reply.request:
        return
    detach.request = None
    if isinstance(result, Problem) and result.code in (Code.UNREACHABLE, Code.UNAVAILABLE):
        node.lose_netagent(result)
        return
    if isinstance(result, Problem) and result.code == Code.PENDING:
        _advance(node, detach)  # A busy netagent may have read the request too late to take it.
        return
    del node.detaches[detach.sandbox.id]  # netagent reports a failure itself.
    if not isinstance(result, Problem):
        for attachment in result.attachments:
            if (claim := node.claims.get(attachment.claim.uid)) and claim.is_leftover:
                claim.drop_retry.reset()  # The sandbox was what kept it from being dropped.
                node.touch(claim)
