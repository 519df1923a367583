"""Compares what a sandbox has with what its pod needs, and takes the next step."""

from nicbus_plugin.lifecycle import effects, start_guards
from nicbus_plugin.lifecycle.inputs import AttachReply, SpecsWritten
from nicbus_plugin.lifecycle.sandboxes import answers, attaching, devices, late_starts
from nicbus_plugin.lifecycle.state.moves import move_sandbox
from nicbus_plugin.lifecycle.state.node import Node
from nicbus_plugin.lifecycle.state.records import PodRecord, SandboxRecord
from nicbus_plugin.lifecycle.state.sandbox_phases import Admitting, Attaching, Degraded, Ready


def settle(node: Node, pod: PodRecord) -> None:
    if (sandbox := pod.live_sandbox) is None:
        return
    if isinstance(sandbox.phase, Admitting) and (refusal := start_guards.refusal(node, pod)):
        attaching.report(node, pod, sandbox, refusal)
        answers.refuse(node, pod, sandbox, sandbox.phase.call, refusal)
        return
    lacking = [need for need in pod.to_attach if need.claim.uid not in sandbox.attachments]
    if lacking or not pod.is_read:
        _hold_containers_back(pod, sandbox, Attaching)
        attaching.advance(node, pod, sandbox, lacking)
    else:
        if sandbox.attempt:
            attaching.end_attempt(node, pod, sandbox)
        late_starts.on_all_attached(node, pod, sandbox)
        _settle_specs(node, pod, sandbox)
    if call := sandbox.call:
        answers.answer_if_due(node, pod, sandbox, call)


def _hold_containers_back(
    pod: PodRecord, sandbox: SandboxRecord, phase_type: type[Attaching | Degraded]
) -> None:
    """A sandbox that is Admitting stays so until the runtime has its answer."""
    if sandbox.is_ready:
        pod.is_waiting = True  # CDI refuses a container without telling the plugin.
    if not isinstance(sandbox.phase, (Admitting, phase_type)):
        move_sandbox(sandbox, phase_type())


def _settle_specs(node: Node, pod: PodRecord, sandbox: SandboxRecord) -> None:
    """A sandbox with all its claims is Ready once its CDI specs match them."""
    if devices.missing_from(sandbox):
        if not isinstance(sandbox.phase, Degraded):
            devices.remove_specs(node, sandbox)
        _hold_containers_back(pod, sandbox, Degraded)
        return
    attachments = tuple(sandbox.attachments[uid] for uid in sorted(sandbox.attachments))
    if sandbox.in_specs == attachments:
        if isinstance(sandbox.phase, Admitting):
            answers.admit(node, sandbox, sandbox.phase.call)
        elif not sandbox.is_ready:
            move_sandbox(sandbox, Ready())
    elif not sandbox.request:
        if node.has_come(sandbox.retry.at, pod):
            sandbox.request = node.emit(effects.WriteSpecs(sandbox.ref, attachments))
        else:
            _hold_containers_back(pod, sandbox, Attaching)


def on_reply(node: Node, reply: AttachReply | SpecsWritten) -> None:
    ref = reply.request.message.sandbox if isinstance(reply, AttachReply) else reply.request.sandbox
    pod = node.pods.get(ref.pod.uid)
    if pod is None or (sandbox := pod.sandbox) is None or sandbox.request is not reply.request:
        return
    sandbox.request = None
    node.touch(pod)
    if isinstance(reply, AttachReply):
        attaching.on_reply(node, pod, sandbox, reply)
    elif reply.result:
        attaching.fail(node, pod, sandbox, reply.result)
    else:
        sandbox.in_specs, pod.last_error = reply.request.attachments, None
