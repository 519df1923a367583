"""When and how the runtime's RunPodSandbox and CreateContainer are answered."""

from nicbus.bus.messages import Code, Problem
from nicbus_plugin.lifecycle import effects, network_policy, stopping, timing
from nicbus_plugin.lifecycle.calls import Call
from nicbus_plugin.lifecycle.fast_paths import early_answer
from nicbus_plugin.lifecycle.problems import AT_WORK
from nicbus_plugin.lifecycle.sandboxes import attaching, devices
from nicbus_plugin.lifecycle.state import unwatched
from nicbus_plugin.lifecycle.state.doubts import Doubt
from nicbus_plugin.lifecycle.state.moves import move_sandbox
from nicbus_plugin.lifecycle.state.node import Node
from nicbus_plugin.lifecycle.state.records import PodRecord, SandboxRecord
from nicbus_plugin.lifecycle.state.sandbox_phases import (
    Admitting,
    Attaching,
    Ready,
    Refused,
)

_POD_ENDED = Problem(Code.INVALID, "the pod has ended or was deleted")
_POD_UNREAD = Problem(
    Code.UNREACHABLE, "nicbus can't read the pod's claims: the API server has not told of the pod"
)


def answer_if_due(node: Node, pod: PodRecord, sandbox: SandboxRecord, call: Call) -> None:
    if isinstance(sandbox.request, effects.WriteSpecs):
        return  # Its reply is the next input.
    problem = _obstacle(node, pod, sandbox)
    failure = problem if problem and problem.code != Code.PENDING else None
    is_worth_waiting = not failure and (problem or _may_have_lost_a_device(node, sandbox))
    if is_worth_waiting:
        until = min(_wait_until(node, pod, sandbox, call), call.deadline)
        if not node.has_come(until, pod):
            return
    if failure:
        attaching.report(node, pod, sandbox, failure)
    pod.is_waiting = problem is not None
    if not isinstance(sandbox.phase, Admitting):
        _answer_create(node, pod, sandbox, call, problem)
    elif failure:
        refuse(node, pod, sandbox, call, failure)
    else:  # The sandbox may start, but its containers are refused until the work has ended.
        move_sandbox(sandbox, Attaching(sandbox.attempt))
        node.touch(pod)
        node.emit(effects.Answer(call))


def _obstacle(node: Node, pod: PodRecord, sandbox: SandboxRecord) -> Problem | None:
    """Why no container may start in the sandbox now."""
    if sandbox.is_ready:
        return None
    if pod.claim_names is None and not pod.needs:
        # Nothing says that the pod has claims, and a silent API server must not stop every pod.
        return AT_WORK if pod.read else None
    if pod.has_ended:
        return _POD_ENDED
    if missing := devices.missing_from(sandbox):
        message = f"{', '.join(missing)} has gone from the pod; containers start once it is back"
        return Problem(Code.PENDING, message)
    if pod.claim_names is None and not pod.read:
        return _POD_UNREAD
    if pod.to_attach and stopping.forbids_attach(node, pod, sandbox):
        return pod.last_error or stopping.STOPPING
    unfinished = sandbox.link_wait.problem if sandbox.link_wait else AT_WORK
    lacks_devices = any(need.claim.uid not in sandbox.attachments for need in pod.to_attach)
    policy = network_policy.obstacle(node, pod) if lacks_devices else None
    return pod.last_error or node.obstacle or policy or unfinished


def _may_have_lost_a_device(node: Node, sandbox: SandboxRecord) -> bool:
    """Whether netagent is about to say what became of the devices while the plugin was away."""
    is_unsynced = Doubt.WHAT_IS_ATTACHED in sandbox.doubts
    return is_unsynced and bool(sandbox.attachments) and not node.netagent_error


def _wait_until(node: Node, pod: PodRecord, sandbox: SandboxRecord, call: Call) -> float:
    """Until when the runtime, and so every pod on the node, may wait for the work to end."""
    if pod.claim_names is None:
        return call.deadline
    if sandbox.link_wait:
        return sandbox.link_wait.since + timing.LINK_WAIT_S
    if devices.missing_from(sandbox) or early_answer.was_mistaken(node, pod):
        return call.asked_at
    is_moving = sandbox.request and not _is_any_move_overdue(node, call.asked_at)
    return sandbox.work_began_at + (timing.MOVE_OVERDUE_S if is_moving else timing.BRIEF_WAIT_S)


def _is_any_move_overdue(node: Node, at: float) -> bool:
    sandboxes = (pod.sandbox for pod in node.pods.values() if pod.sandbox)
    return any(
        sandbox.work_began_at + timing.MOVE_OVERDUE_S <= at
        for sandbox in sandboxes
        if sandbox.attempt and not sandbox.link_wait
    )


def admit(node: Node, sandbox: SandboxRecord, call: Call) -> None:
    """Answer RunPodSandbox for a sandbox that has all its devices and specs."""
    if node.now <= call.deadline:  # Past the deadline the runtime may have stopped waiting.
        sandbox.oversight = unwatched.after_runtime_waited(sandbox.oversight)
    move_sandbox(sandbox, Ready())
    node.emit(effects.Answer(call))


def refuse(
    node: Node, pod: PodRecord, sandbox: SandboxRecord, call: Call, problem: Problem
) -> None:
    """Answer RunPodSandbox with an error, on which the runtime tears the sandbox down."""
    move_sandbox(sandbox, Refused())
    sandbox.oversight = unwatched.after_runtime_waited(sandbox.oversight)
    sandbox.request, pod.is_waiting = None, True
    devices.lose_all(node, pod, sandbox)
    node.touch(pod, *node.claims_of(pod))
    node.emit(effects.Answer(call, problem))


def _answer_create(
    node: Node, pod: PodRecord, sandbox: SandboxRecord, call: Call, obstacle: Problem | None
) -> None:
    sandbox.create_call = None
    if refusal := _container_refusal(obstacle):
        node.emit(effects.Answer(call, refusal))
        return
    if not sandbox.is_ready:
        sandbox.oversight = unwatched.after_blind_consent(sandbox.oversight)
    sandbox.has_had_container, pod.awaited_until = True, node.now
    pod.wake_retry.reset()
    node.touch(pod)
    node.emit(effects.Answer(call, tuple(sandbox.attachments.values())))


def _container_refusal(obstacle: Problem | None) -> Problem | None:
    if obstacle is None:
        return None
    message = f"the pod's network devices are not attached yet: {obstacle.message}"
    return Problem(obstacle.code, message)
