"""A sandbox's way from RunPodSandbox to its end, and the answers to the runtime's calls."""

from collections.abc import Iterable

from nicbus.base.reasons import Reason
from nicbus.bus import messages as m
from nicbus.bus.messages import Attachment, Code, Problem, Sandbox
from nicbus_plugin.lifecycle import effects, guards, pods, stopping, timing
from nicbus_plugin.lifecycle.inputs import AttachReply, DetachReply, SpecsWritten
from nicbus_plugin.lifecycle.needs import Need, grants, not_ready
from nicbus_plugin.lifecycle.state import (
    AT_WORK,
    Call,
    ClaimPhase,
    Node,
    PodPhase,
    PodState,
    SandboxPhase,
    SandboxState,
    Unwatched,
    explain,
    is_retryable,
    is_verdict,
)

_POD_ENDED = Problem(Code.INVALID, "the pod has ended or was deleted")
_POD_UNREAD = Problem(
    Code.UNREACHABLE, "nicbus can't read the pod's claims: the API server has not told of the pod"
)


def current(node: Node, ref: Sandbox, *, found: bool) -> tuple[PodState, SandboxState]:
    """Make it the pod's sandbox. The runtime may never announce the end of the one before."""
    pod = node.pod(ref.pod)
    if not ((sandbox := pod.live_sandbox) and sandbox.ref.id == ref.id):
        was_refused = bool(pod.sandbox and pod.sandbox.ref.id == ref.id)  # But too late.
        if not was_refused:
            end(node, pod)
        sandbox = pod.sandbox = SandboxState(ref, SandboxPhase.ATTACHING, node.now)
        sandbox.found, pod.last_error = found, None
        sandbox.racing = was_refused or pod.begun_in == ref.id
    return pod, sandbox


def on_networked(node: Node, ref: Sandbox) -> None:
    """Move the devices while the runtime starts the sandbox, if nothing stands in the way.

    RunPodSandbox asks for the same attach, so this decides nothing and may come late or never.
    """
    if (pod := node.pods.get(ref.pod.uid)) is None or not (pod.is_read and pod.is_staying):
        return
    is_known = ref.id in (*pod.accounted, pod.begun_in, pod.sandbox and pod.sandbox.ref.id)
    if is_known or pod.live_sandbox or pod.last_error or node.obstacle or not pod.to_attach:
        return
    if node.is_stopping or guards.refusal(node, pod):
        return
    claims = ((need, node.claims[need.claim.uid]) for need in pod.to_attach)
    if all(claim.is_prepared_for(need) and not claim.holder for need, claim in claims):
        pod.begun_in, pod.begun_at = ref.id, node.now
        node.touch(pod)
        node.emit(effects.BeginAttach(_attach_request(pod, ref)))


def _attach_request(pod: PodState, ref: Sandbox) -> m.Attach:
    return m.Attach(ref, tuple(need.claim for need in pod.to_attach))


def on_run(node: Node, ref: Sandbox, call: Call) -> None:
    pod, sandbox = current(node, ref, found=False)
    sandbox.ref, sandbox.phase, sandbox.unwatched = ref, SandboxPhase.ADMITTING, Unwatched.NO
    sandbox.found = sandbox.unsynced = sandbox.in_doubt = False
    guards.note_cdi_ids(node, pod, sandbox)
    _begin_call(node, pod, sandbox, call)


def on_create_container(node: Node, ref: Sandbox, call: Call, unmarked: str) -> None:
    # Older runtimes may leave a sandbox out of both Synchronize and RunPodSandbox.
    pod, sandbox = current(node, ref, found=True)
    sandbox.in_doubt = False
    if unmarked:
        guards.on_unmarked_container(node, pod, sandbox, unmarked)
    _begin_call(node, pod, sandbox, call)


def _begin_call(node: Node, pod: PodState, sandbox: SandboxState, call: Call) -> None:
    _answer(node, sandbox, AT_WORK)  # A call of an earlier connection.
    sandbox.call, pod.is_waiting = call, False
    node.relist.note_call(sandbox.ref)
    pods.hurry_reading(node, pod)


def on_stop(node: Node, ref: Sandbox, *, is_removal: bool) -> None:
    pod = node.pod(ref.pod)
    sandbox = _with_id(pod, ref)
    node.relist.note_call(ref)
    # Even for one that was refused: netagent may have gone on with the attach.
    if ((sandbox and sandbox.attachments) or pod.to_attach) and (sandbox or not is_removal):
        take_back(node, ref)
    elif sandbox:
        end(node, pod)


def _with_id(pod: PodState, ref: Sandbox) -> SandboxState | None:
    return pod.sandbox if pod.sandbox and pod.sandbox.ref.id == ref.id else None


def take_back(node: Node, ref: Sandbox) -> None:
    """Nothing runs in the sandbox any more, though its namespace may still be there."""
    sandbox = _with_id(pod := node.pod(ref.pod), ref)
    had = dict(sandbox.attachments) if sandbox else {}
    node.detaching[ref.id] = SandboxState(ref, SandboxPhase.ENDED, node.now, had)
    detach(node, node.detaching[ref.id])
    if sandbox:
        end(node, pod)


def detach(node: Node, sandbox: SandboxState) -> None:
    """The runtime need not wait for it: netagent's pin keeps the namespace alive."""
    if not (problem := node.netagent_error):
        sandbox.pending = sandbox.pending or node.emit(m.Detach(sandbox.ref))
    elif node.now > sandbox.since + timing.DETACH_QUIET_S and sandbox.attachments:
        sandbox.attachments = {}
        message = f"{problem.message}: the pod's devices return once it is back"
        node.emit(effects.EmitEvent("Pod", sandbox.ref.pod, Reason.DETACH_FAILED, message))


def on_detached(node: Node, reply: DetachReply) -> None:
    sandbox = node.detaching.get(reply.request.sandbox.id)
    if sandbox is None or sandbox.pending is not reply.request:
        return
    sandbox.pending = None
    # After `pending` netagent goes on with it, and reports a failure itself.
    is_away = (Code.UNREACHABLE, Code.UNAVAILABLE)
    if isinstance(reply.result, Problem) and reply.result.code in is_away:
        node.lose_netagent(reply.result)
    else:
        del node.detaching[sandbox.ref.id]
        for one in () if isinstance(reply.result, Problem) else reply.result.attachments:
            if (claim := node.claims.get(one.claim.uid)) and claim.is_leftover:
                claim.drop_retry.reset()  # The sandbox was what kept it from being dropped.
                node.touch(claim)


def end(node: Node, pod: PodState) -> None:
    if (sandbox := pod.sandbox) is None:
        return
    if sandbox.unwatched is not Unwatched.NO:
        if sandbox.ref.id not in pod.accounted:
            pod.missed.append(sandbox.ref)
    else:
        pods.account_for(pod, sandbox.ref.id)
    for uid in list(sandbox.attachments):
        lose(node, pod, uid)
    _answer(node, sandbox, Problem(Code.FAILED, "the sandbox has ended"))
    sandbox.phase, pod.sandbox = SandboxPhase.ENDED, None
    _end_attempt(node, pod)


def lose(node: Node, pod: PodState, claim_uid: str) -> None:
    """The claim's devices are no longer in the pod's sandbox."""
    assert pod.sandbox
    _remove_specs(node, pod.sandbox)
    claim = node.claim(pod.sandbox.attachments.pop(claim_uid).claim)
    claim.holder, pod.sandbox.changed = None, node.step
    node.touch(pod)


def gain(node: Node, pod: PodState, attachments: Iterable[Attachment]) -> None:
    assert pod.sandbox
    for attachment in attachments:
        claim = node.claim(attachment.claim)
        if claim.holder and claim.holder is not pod:
            lose(node, claim.holder, claim.ref.uid)
        claim.holder, claim.ahead_until, claim.grants = pod, None, grants(attachment.devices)
        pod.sandbox.attachments[claim.ref.uid], pod.sandbox.changed = attachment, node.step
        if pod.phase is not PodPhase.ENDED:  # Else the claim's status may be another pod's.
            node.emit(effects.WriteStatus(claim.ref, attachment.devices))
    node.touch(pod)


def _remove_specs(node: Node, sandbox: SandboxState) -> None:
    sandbox.specs = ()
    for uid in sandbox.attachments:
        node.emit(effects.RemoveSpec(uid))


def on_attachment(node: Node, attachment: Attachment) -> None:
    """netagent's news of a claim. Only Attach and Sync say that a sandbox is complete."""
    if (claim := node.claims.get(attachment.claim.uid)) is None:
        return
    holder, now_in = claim.holder, attachment.sandbox
    if holder and holder.sandbox and now_in and now_in.id == holder.sandbox.ref.id:
        gain(node, holder, [attachment])
        return
    if holder:
        lose(node, holder, claim.ref.uid)
    elif now_in and (pod := node.pods.get(now_in.pod.uid)) and _is_yet_to_run(pod, now_in):
        return
    awaits_restore = claim.has_holds and claim.phase is ClaimPhase.IDLE
    if holder or now_in or awaits_restore:  # The first two may have overtaken a reply.
        node.reconcile_soon()
    if now_in is None:
        node.emit(effects.WriteStatus(claim.ref, attachment.devices, if_staying=True))
        for pod in claim.pods.values():
            pods.unblock(node, pod)


def _is_yet_to_run(pod: PodState, ref: Sandbox) -> bool:
    return pod.begun_in == ref.id and not pod.sandbox and ref.id not in pod.accounted


def on_attached(node: Node, pod: PodState, sandbox: SandboxState, reply: AttachReply) -> None:
    result = reply.result
    if not isinstance(result, Problem):
        sandbox.in_doubt = False
        sandbox.retry.reset()
        gain(node, pod, result.attachments)
    elif result.code == Code.PENDING:
        if result.obstacle.link_not_ready:
            sandbox.link_wait = sandbox.link_wait or (node.now, result)
    elif result.code == Code.UNREACHABLE:
        node.lose_netagent(result)
    elif result.code == Code.NOT_PREPARED:
        for claim in node.claims_of(pod):
            if claim.ref.uid in result.obstacle.claim_uids:
                if claim.holder is pod:
                    lose(node, pod, claim.ref.uid)
                if claim.phase is ClaimPhase.PREPARED:
                    claim.phase, claim.changed = ClaimPhase.IDLE, node.step
                node.touch(claim)
    elif result.obstacle.netns_missing and sandbox.in_doubt:
        end(node, pod)
    else:
        _fail(node, pod, sandbox, result)


def on_netns_missing(node: Node, ref: Sandbox) -> None:
    """No devices can be found in it. CRI-O lists such sandboxes, as after a reboot."""
    pod = node.pod(ref.pod)
    if (sandbox := pod.live_sandbox) and sandbox.ref.id == ref.id:
        sandbox.found = False
        if sandbox.in_doubt:
            end(node, pod)


def on_specs_written(node: Node, pod: PodState, sandbox: SandboxState, reply: SpecsWritten) -> None:
    if reply.result:
        _fail(node, pod, sandbox, reply.result)
    else:
        sandbox.specs, pod.last_error = reply.request.attachments, None


def _fail(node: Node, pod: PodState, sandbox: SandboxState, problem: Problem) -> None:
    pod.last_error = problem
    sandbox.retry.after(timing.COSTLY if is_retryable(problem) else timing.DISTURBING, node.now)
    _end_attempt(node, pod)
    if is_verdict(problem):
        _report(node, pod, sandbox, problem)


def _end_attempt(node: Node, pod: PodState) -> None:
    if sandbox := node.attaching.pop(pod.ref.uid, None):
        sandbox.link_wait = None
    node.touch(pod, *node.claims_of(pod))


def _report(node: Node, pod: PodState, sandbox: SandboxState, problem: Problem) -> None:
    if problem.message == sandbox.reported or pod.phase is PodPhase.ENDED:
        return
    sandbox.reported = problem.message
    is_rdma = problem.reason == Reason.RDMA_ATTACH_FAILED
    reason = Reason.RDMA_ATTACH_FAILED if is_rdma else Reason.ATTACH_FAILED
    node.emit(effects.EmitEvent("Pod", pod.ref, reason, explain(problem)))
    for need in pod.to_attach:
        if not node.claims[need.claim.uid].holder:  # Else the status is that pod's.
            devices = not_ready(need.to_attach, reason, problem.message)
            node.emit(effects.WriteStatus(need.claim, devices))


def settle(node: Node, pod: PodState) -> None:
    if (sandbox := pod.live_sandbox) is None:
        return
    if sandbox.phase is SandboxPhase.ADMITTING and (refusal := guards.refusal(node, pod)):
        _report(node, pod, sandbox, refusal)
        _refuse(node, pod, sandbox, refusal)
        return
    lacking = [need for need in pod.to_attach if need.claim.uid not in sandbox.attachments]
    if lacking or not pod.is_read:
        _enter(pod, sandbox, SandboxPhase.ATTACHING)
        _attach(node, pod, sandbox, lacking)
    else:
        if pod.ref.uid in node.attaching:
            _end_attempt(node, pod)
        _report_late(node, pod, sandbox)
        _enter(pod, sandbox, _complete(node, pod, sandbox))
    if sandbox.call:
        _decide(node, pod, sandbox, sandbox.call)


def _enter(pod: PodState, sandbox: SandboxState, phase: SandboxPhase) -> None:
    if sandbox.phase is SandboxPhase.READY and phase is not SandboxPhase.READY:
        pod.is_waiting = True  # CDI refuses a container without a word to the plugin.
    if sandbox.phase is not SandboxPhase.ADMITTING:
        sandbox.phase = phase


def _attach(node: Node, pod: PodState, sandbox: SandboxState, lacking: list[Need]) -> None:
    if pod.phase is PodPhase.ENDED:
        node.attaching.pop(pod.ref.uid, None)
        return
    if sandbox.pending or sandbox.unsynced or node.obstacle or not pod.is_read:
        return
    claims = [(need, node.claims[need.claim.uid]) for need in lacking]
    if pod.ref.uid not in node.attaching:
        if stopping.forbids_attach(node, pod, sandbox) or not node.has_come(sandbox.retry.at, pod):
            return
        node.attaching[pod.ref.uid] = sandbox
        pod.last_error, sandbox.since, sandbox.racing = None, node.now, True
        for _, claim in claims:
            claim.last_error, claim.retry.at = None, node.now
            node.touch(claim)
    unready = [(need, claim) for need, claim in claims if not claim.is_prepared_for(need)]
    for need, claim in unready:
        problem = claim.last_error
        if not problem and claim.phase is ClaimPhase.PREPARED and claim.checked_at > sandbox.since:
            message = f"claim {need.claim} was allocated anew, for another pod: delete this one"
            problem, claim.found = Problem(Code.INVALID, message), None
        if problem:
            _fail(node, pod, sandbox, problem)
            return
    if not unready:
        request = _attach_request(pod, sandbox.ref)
        sandbox.pending = node.emit(
            effects.Attach(request, bool(sandbox.call and not sandbox.link_wait))
        )


def _missing(sandbox: SandboxState) -> list[str]:
    return [d.device for one in sandbox.attachments.values() for d in one.devices if d.missing]


def _complete(node: Node, pod: PodState, sandbox: SandboxState) -> SandboxPhase:
    """Bring the CDI specs of a sandbox with all its claims into line, and give its phase."""
    attachments = tuple(sandbox.attachments[uid] for uid in sorted(sandbox.attachments))
    if _missing(sandbox):
        if sandbox.phase is not SandboxPhase.DEGRADED:
            _remove_specs(node, sandbox)
        return SandboxPhase.DEGRADED
    if sandbox.specs == attachments:
        if sandbox.call and sandbox.phase is SandboxPhase.ADMITTING:
            # Past the deadline the runtime may have stopped waiting.
            sandbox.racing &= node.now > sandbox.call.deadline
            sandbox.phase = SandboxPhase.READY
            _answer(node, sandbox, None)
        return SandboxPhase.READY
    if not sandbox.pending and node.has_come(sandbox.retry.at, pod):
        sandbox.pending = node.emit(effects.WriteSpecs(sandbox.ref, attachments))
    return sandbox.phase if sandbox.pending else SandboxPhase.ATTACHING


def _report_late(node: Node, pod: PodState, sandbox: SandboxState) -> None:
    if sandbox.unwatched is Unwatched.NO:
        sandbox.racing &= not sandbox.started or bool(node.runtime_error)
        return
    # Behind a start guard it is usual for a container to list no claim, and so to have no edits.
    is_doubtful = sandbox.unwatched is Unwatched.MAYBE or (
        bool(sandbox.unmarked) and not any(guards.lists_a_claim(pod, n) for n in sandbox.unmarked)
    )
    if is_doubtful and sandbox.racing and pod.phase is PodPhase.UNKNOWN:
        return  # It depends on whether the pod lists its claims.
    late = (d.device for a in sandbox.attachments.values() if not a.adopted for d in a.devices)
    was_held_back = is_doubtful and guards.is_held_back(node, pod)
    if sandbox.racing and not was_held_back and (names := ", ".join(late)):
        verb = "started" if sandbox.unwatched is Unwatched.BEFORE_ATTACH else "may have started"
        message = (
            f"the pod's containers {verb} without {names} while nicbus was away. It is attached "
            "now; restart the pod if it needs RDMA or VFIO device files, or looks for interfaces "
            f"only at its start. {pods.LIST_THE_CLAIM}"
        )
        node.emit(effects.EmitEvent("Pod", pod.ref, Reason.ATTACHED_LATE, message))
    sandbox.unwatched, sandbox.racing, sandbox.unmarked = Unwatched.NO, False, ()


def _obstacle(node: Node, pod: PodState, sandbox: SandboxState) -> Problem | None:
    """Why no container may start in the sandbox now."""
    if sandbox.phase is SandboxPhase.READY:
        return None
    if pod.claim_names is None and not pod.needs:
        # Nothing says that it has claims, and a silent API server must not stop every pod.
        return AT_WORK if pod.pending else None
    if pod.phase is PodPhase.ENDED:
        return _POD_ENDED
    if missing := _missing(sandbox):
        message = f"{', '.join(missing)} has gone from the pod; containers start once it is back"
        return Problem(Code.PENDING, message)
    if pod.claim_names is None and not pod.pending:
        return _POD_UNREAD
    if pod.to_attach and stopping.forbids_attach(node, pod, sandbox):
        return pod.last_error or stopping.STOPPING
    waiting = sandbox.link_wait[1] if sandbox.link_wait else AT_WORK
    return pod.last_error or node.obstacle or waiting


def _wait_until(node: Node, pod: PodState, sandbox: SandboxState, call: Call) -> float:
    """Until when the runtime, and so every pod on the node, may wait for the work to end."""
    if pod.claim_names is None:
        return call.deadline
    if sandbox.link_wait:
        return sandbox.link_wait[0] + timing.LINK_WAIT_S
    if _missing(sandbox):
        return call.asked_at
    is_slow = any(
        not other.link_wait and other.since + timing.MOVE_OVERDUE_S <= call.asked_at
        for other in node.attaching.values()
    )
    is_moving = sandbox.pending and not is_slow
    return sandbox.since + (timing.MOVE_OVERDUE_S if is_moving else timing.BRIEF_WAIT_S)


def _decide(node: Node, pod: PodState, sandbox: SandboxState, call: Call) -> None:
    if isinstance(sandbox.pending, effects.WriteSpecs):
        return  # Its reply is the next input.
    problem = _obstacle(node, pod, sandbox)
    is_pending = problem is not None and problem.code == Code.PENDING
    # A device may have gone while the plugin was away.
    is_stale = not problem and sandbox.unsynced and sandbox.attachments and not node.netagent_error
    until = min(_wait_until(node, pod, sandbox, call), call.deadline)
    if (is_pending or is_stale) and not node.has_come(until, pod):
        return
    if problem and not is_pending:
        _report(node, pod, sandbox, problem)
    pod.is_waiting = problem is not None
    if sandbox.phase is not SandboxPhase.ADMITTING:
        _answer_create(node, pod, sandbox, problem)
    elif problem and not is_pending:
        _refuse(node, pod, sandbox, problem)
    else:  # Its containers are refused until the work has ended.
        sandbox.phase = SandboxPhase.ATTACHING
        node.touch(pod)
        _answer(node, sandbox, None)


def _refuse(node: Node, pod: PodState, sandbox: SandboxState, problem: Problem) -> None:
    sandbox.phase, sandbox.racing, sandbox.pending = SandboxPhase.REFUSED, False, None
    pod.is_waiting = True
    for uid in list(sandbox.attachments):
        lose(node, pod, uid)
    _end_attempt(node, pod)
    _answer(node, sandbox, problem)


def _answer_create(
    node: Node, pod: PodState, sandbox: SandboxState, problem: Problem | None
) -> None:
    if problem:
        message = f"the pod's network devices are not attached yet: {problem.message}"
        _answer(node, sandbox, Problem(problem.code, message))
        return
    if sandbox.phase is not SandboxPhase.READY:
        sandbox.unwatched = Unwatched.BEFORE_ATTACH  # If it has claims after all.
    sandbox.started, pod.awaited_until = True, node.now
    pod.wakes.reset()
    node.touch(pod)
    _answer(node, sandbox, tuple(sandbox.attachments.values()))


def _answer(
    node: Node, sandbox: SandboxState, result: Problem | tuple[Attachment, ...] | None
) -> None:
    if sandbox.call:
        node.emit(effects.Answer(sandbox.call, result))
        sandbox.call = None
