"""Catching up with the checkpoint, the runtime's list of sandboxes and netagent's journal."""

import math
from collections import defaultdict

from msgspec.structs import replace

from nicbus.base.reasons import Reason
from nicbus.bus import messages as m
from nicbus.bus.messages import Code, Problem
from nicbus_plugin.lifecycle import claims, effects, pods, sandboxes, timing
from nicbus_plugin.lifecycle.inputs import ListedSandbox, Start
from nicbus_plugin.lifecycle.needs import excludes_others, grants
from nicbus_plugin.lifecycle.state import (
    ClaimPhase,
    LocalClaim,
    Node,
    PodPhase,
    PodState,
    Relist,
    SandboxState,
    Unwatched,
)


def on_start(node: Node, start: Start) -> None:
    node.has_synchronized, node.cdi_off_in = start.has_synchronized, start.cdi_off_in
    on_runtime_lost(node, "not connected yet")
    for uid, saved in start.saved.items():
        ref = saved.needs.pod if saved.needs else saved.sandbox and saved.sandbox.sandbox.pod
        pod = node.pod(ref or m.Ref("", "", uid))
        pod.saved, pod.accounted, pod.begun_in = saved, saved.accounted, saved.begun_in
        for need in saved.needs.needs if saved.needs else ():
            pods.add_need(node, pod, need)
        if saved.needs and saved.needs.complete:
            pod.claim_names = tuple(pod.needs)
        if saved.sandbox:
            _, sandbox = sandboxes.current(node, saved.sandbox.sandbox, found=False)
            sandbox.racing = saved.sandbox.racing
            if saved.sandbox.ran_bare:
                sandbox.unwatched = Unwatched.DURING_ATTACH
            for attachment in saved.sandbox.attachments:
                if holder := (claim := node.claim(attachment.claim)).holder:
                    sandboxes.lose(node, holder, claim.ref.uid)
                claim.holder, sandbox.attachments[claim.ref.uid] = pod, attachment


def on_runtime_lost(node: Node, why: str) -> None:
    message = f"nicbus is not connected to the container runtime: {why}"
    if node.runtime_error != (problem := Problem(Code.UNREACHABLE, message)):
        node.runtime_error = problem
        node.touch(*node.claims.values())


def on_synchronize(node: Node, listed: list[ListedSandbox]) -> None:
    by_pod: dict[str, list[ListedSandbox]] = defaultdict(list)
    for one in listed:
        by_pod[node.pod(one.sandbox.pod).ref.uid].append(one)
    for uid, pod in node.pods.items():
        if pod.sandbox and pod.sandbox.racing and pod.sandbox.unwatched is Unwatched.NO:
            pod.sandbox.unwatched = Unwatched.MAYBE
        if live := _choose_live(pod, by_pod[uid]):
            take_listed(node, pod, live)
        else:
            sandboxes.end(node, pod)
        pod.is_waiting |= not (live and live.is_running)
        pod.wakes.reset()
        for one in by_pod[uid]:
            if not node.has_synchronized:
                # It is of an earlier boot or driver: nicbus has prepared nothing for it.
                pods.account_for(pod, one.sandbox.id)
            elif one is not live and one.sandbox.id not in pod.accounted:
                pod.missed.append(one.sandbox)
    if not node.has_synchronized:
        node.emit(effects.SaveSynchronized())
    node.has_synchronized, node.runtime_error, node.reconcile_at = True, None, node.now
    node.relist = Relist(
        node.now + timing.SANDBOX_STARTS_S, node.now if node.watch_is_current else math.inf
    )
    node.touch(*node.pods.values(), *node.claims.values())


def _choose_live(pod: PodState, listed: list[ListedSandbox]) -> ListedSandbox | None:
    """NRI gives no state for a sandbox, and runtimes differ in what they show of one.

    containerd 1.7 shows a path and a process for a live one only. containerd 2.3 may show neither
    for one that an older version made. CRI-O shows a path and no process for all, newest first.
    Where that leaves doubt, netagent's look at the namespace decides.
    """
    known = pod.sandbox.ref.id if pod.sandbox and pod.sandbox.attachments else None

    def rank(one: ListedSandbox) -> tuple[bool, ...]:
        return one.has_process, bool(one.sandbox.netns), one.is_running

    possible = (one for one in listed if any(rank(one)) or one.sandbox.id == known)
    return max(possible, key=rank, default=None)


def take_listed(node: Node, pod: PodState, listed: ListedSandbox) -> None:
    _, sandbox = sandboxes.current(node, listed.sandbox, found=True)
    sandbox.unsynced, sandbox.since = True, node.now
    sandbox.in_doubt = not (listed.has_process or (listed.sandbox.netns and listed.is_running))
    # One with CDI's edits had this sandbox's spec, or else was stopped by an older one's hook.
    was_bare = any(
        not container.has_cdi_edits or (container.is_running and not sandbox.attachments)
        for container in listed.containers
    )
    if sandbox.racing or not sandbox.attachments:
        if was_bare and sandbox.unwatched is not Unwatched.BEFORE_ATTACH:
            is_during = sandbox.racing
            if sandbox.attachments and sandbox.unwatched is not Unwatched.DURING_ATTACH:
                sandbox.unmarked = tuple(c.name for c in listed.containers if not c.has_cdi_edits)
            sandbox.unwatched = Unwatched.DURING_ATTACH if is_during else Unwatched.BEFORE_ATTACH
        elif sandbox.unwatched is Unwatched.NO:
            sandbox.unwatched = Unwatched.MAYBE
    if was_bare or listed.is_running:
        sandbox.started, pod.awaited_until, pod.is_waiting = True, node.now, False
    paths = {n.path for one in sandbox.attachments.values() for d in one.devices for n in d.nodes}
    for container in listed.containers:
        if container.is_running and (lacked := paths - container.device_paths):
            message = (
                f"container {container.name} started without {', '.join(sorted(lacked))} while "
                "nicbus was away, and can't be given files as it runs: restart it. "
            ) + pods.LIST_THE_CLAIM
            node.emit(effects.EmitEvent("Pod", pod.ref, Reason.ATTACHED_LATE, message))


def settle(node: Node) -> None:
    """Begin a round if one is due: the journal is listed, and then the sandboxes are synced."""
    if node.reconciling_since is None and node.now >= node.reconcile_at:
        node.reconciling_since = node.step
        node.reconcile_at = node.now + node.reconcile_interval_s
        node.emit(m.ListClaims())


def on_journal(node: Node, result: m.Claims | Problem) -> None:
    asked_in, node.reconciling_since = node.reconciling_since or 0, None
    if isinstance(result, Problem):
        node.lose_netagent(result)
    else:
        if node.netagent_error or not node.knows_journal:
            node.netagent_error, node.knows_journal = None, True
            unblock_all(node)
        entries = {entry.claim.uid: entry for entry in result.claims}
        for entry in result.claims:
            node.claim(entry.claim)
        for uid, claim in node.claims.items():
            is_at_rest = claim.phase in (ClaimPhase.IDLE, ClaimPhase.PREPARED)
            # What changed while netagent was answering is newer than its answer.
            if is_at_rest and claim.changed < asked_in:
                _take_entry(node, claim, entries.get(uid))
        _forget_pods(node)
        if not node.runtime_error:  # Else the list of sandboxes may be short of some.
            _sync(node)
    for sandbox in node.detaching.values():
        sandboxes.detach(node, sandbox)


def unblock_all(node: Node) -> None:
    claims.hurry_all(node)
    node.touch(*node.claims.values())
    for pod in node.pods.values():
        pods.unblock(node, pod)


def _take_entry(node: Node, claim: LocalClaim, entry: m.ClaimState | None) -> None:
    claim.has_holds = bool(entry and entry.holds)
    is_prepared = entry is not None and entry.phase in ("prepared", "attached")
    claim.excludes_others = bool(entry and is_prepared and excludes_others(entry.allocations))
    if entry and is_prepared:
        claim.grants = grants(entry.allocations)
        if claim.phase is ClaimPhase.IDLE and not claim.last_error:
            claims.enter(node, claim, ClaimPhase.PREPARED)
    elif claim.grants or not claim.pods:
        claim.grants = ()
        claims.enter(node, claim, ClaimPhase.IDLE)
    if entry and entry.phase == "released":
        if not claim.pending:  # That gives the holds to release.
            claims.enter(node, claim, ClaimPhase.UNPREPARING)
    elif entry and entry.phase == "releasing":
        if entry.holds:  # Another unprepare would not get them either.
            claim.drop_retry.at = node.now + timing.RESTORE_POLL_S
            node.reconcile_at = min(node.reconcile_at, node.now + timing.RESTORE_POLL_S)
    elif entry and not claim.is_leftover:
        claim.is_suspect = bool(node.watch_is_current) and not claim.pods


def _forget_pods(node: Node) -> None:
    for pod in list(node.pods.values()):
        is_stray = pod.phase is PodPhase.UNKNOWN and not pod.sandbox and node.watch_is_current
        is_over = (pod.phase is PodPhase.ENDED or is_stray) and not pod.saved.sandbox
        if is_over and node.now - pod.since > timing.REMEMBER_S:
            sandboxes.end(node, pod)
            pods.forget(node, pod)


def _sync(node: Node) -> None:
    live = (pod.live_sandbox for pod in node.pods.values() if pod.phase is not PodPhase.ENDED)
    node.reconciling_since = node.step
    node.emit(m.Sync(tuple(one.ref.id for one in live if one and not one.in_doubt)))


def on_synced(node: Node, result: m.Attachments | Problem) -> None:
    asked_in, node.reconciling_since = node.reconciling_since or 0, None
    if isinstance(result, Problem):
        if result.code == Code.UNREACHABLE:
            node.lose_netagent(result)
        node.reconcile_at = min(node.reconcile_at, node.now + timing.NETAGENT_PROBE_S)
        return
    by_sandbox: dict[str, list[m.Attachment]] = defaultdict(list)
    for one in result.attachments:
        by_sandbox[one.sandbox.id if one.sandbox else ""].append(one)
    for pod in node.pods.values():
        if (sandbox := pod.live_sandbox) is None:
            continue
        if sandbox.changed < asked_in and not sandbox.pending:
            _take_attachments(node, pod, sandbox, by_sandbox[sandbox.ref.id])
        elif sandbox.unsynced:
            node.reconcile_soon()
    with_specs = (pod.sandbox for pod in node.pods.values() if pod.sandbox)
    node.emit(effects.KeepOnlySpecs(frozenset(u for one in with_specs for u in one.attachments)))


def _take_attachments(
    node: Node, pod: PodState, sandbox: SandboxState, attachments: list[m.Attachment]
) -> None:
    lost = [uid for uid in sandbox.attachments if all(a.claim.uid != uid for a in attachments)]
    is_dead = (lost or not sandbox.ref.netns) and sandbox.in_doubt
    if not attachments and (is_dead or (pod.phase is PodPhase.ENDED and pod.saved.sandbox)):
        sandboxes.end(node, pod)
        return
    for uid in lost:
        sandboxes.lose(node, pod, uid)
        sandbox.found = True  # The journal may have been lost.
    if attachments and attachments[0].sandbox and not sandbox.ref.netns:
        sandbox.ref = replace(sandbox.ref, netns=attachments[0].sandbox.netns)
    sandbox.unsynced, sandbox.specs = False, ()  # A spec that has gone is written again.
    sandboxes.gain(node, pod, attachments)
