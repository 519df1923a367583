"""Compares the records with netagent's: first its journal of claims, then each sandbox's devices.

A record that changed after a request was sent is newer than the reply, and is left alone.
"""

from collections import defaultdict

from msgspec.structs import replace

from nicbus.bus import claim_messages
from nicbus.bus.messages import Code, Problem
from nicbus_plugin.lifecycle import effects, network_policy, timing
from nicbus_plugin.lifecycle.claims import prepare
from nicbus_plugin.lifecycle.needs import excludes_others, grants, spaces
from nicbus_plugin.lifecycle.pods import saving, waking, watch
from nicbus_plugin.lifecycle.recovery import relist
from nicbus_plugin.lifecycle.sandboxes import detaching, devices, lifetime
from nicbus_plugin.lifecycle.state.claim_phases import Idle, Prepared, Unpreparing
from nicbus_plugin.lifecycle.state.doubts import Doubt
from nicbus_plugin.lifecycle.state.moves import move_claim
from nicbus_plugin.lifecycle.state.node import Node
from nicbus_plugin.lifecycle.state.pod_phases import Ended
from nicbus_plugin.lifecycle.state.records import ClaimRecord, PodRecord, SandboxRecord


def begin_if_due(node: Node) -> None:
    if node.reconcile_asked_in_step is None and node.now >= node.reconcile_at:
        node.reconcile_asked_in_step = node.step
        node.reconcile_at = node.now + node.reconcile_interval_s
        node.emit(claim_messages.ListClaims())


def unblock_all(node: Node) -> None:
    """netagent is back, or the inventory has changed, so whatever has failed may now succeed."""
    prepare.hurry_all(node)
    node.touch(*node.claims.values())
    for pod in node.pods.values():
        waking.unblock(node, pod)


def on_journal(node: Node, result: claim_messages.Claims | Problem) -> None:
    asked_in_step, node.reconcile_asked_in_step = node.reconcile_asked_in_step or 0, None
    if isinstance(result, Problem) and result.code == Code.PENDING:
        node.reconcile_by(node.now + timing.NETAGENT_PROBE_S)
    elif isinstance(result, Problem):
        node.lose_netagent(result)
    else:
        if node.netagent_error or not node.knows_journal:
            node.netagent_error, node.knows_journal = None, True
            unblock_all(node)
        _take_journal(node, result, asked_in_step)
        _forget_old_pods(node)
        if not node.runtime_error:  # Else some live sandboxes may be unknown.
            _ask_to_sync(node)
    detaching.advance_all(node)


def _take_journal(node: Node, journal: claim_messages.Claims, asked_in_step: int) -> None:
    entries = {entry.claim.uid: entry for entry in journal.claims}
    for entry in journal.claims:
        node.claim(entry.claim)
    for uid, claim in node.claims.items():
        if (claim.is_idle or claim.is_prepared) and claim.moved_in_step < asked_in_step:
            _take_entry(node, claim, entries.get(uid))


def _take_entry(node: Node, claim: ClaimRecord, entry: claim_messages.ClaimState | None) -> None:
    claim.has_holds = bool(entry and entry.holds)
    if entry and entry.phase in ("prepared", "attached"):
        claim.grants, claim.spaces = grants(entry.allocations), spaces(entry.allocations)
        claim.excludes_others = excludes_others(entry.allocations)
        if claim.is_idle and not claim.last_error:
            move_claim(node, claim, Prepared())
    else:
        claim.excludes_others = False
        if claim.grants or not claim.pods:
            claim.grants = ()
            move_claim(node, claim, Idle())
    if entry:
        _plan_cleanup(node, claim, entry)


def _plan_cleanup(node: Node, claim: ClaimRecord, entry: claim_messages.ClaimState) -> None:
    if entry.phase == "released":
        if not claim.request:  # The reply to an unprepare lists the holds to release.
            move_claim(node, claim, Unpreparing())
    elif entry.phase == "releasing":
        if entry.holds:  # netagent keeps them back until the restore ends, so poll for that.
            claim.drop_retry.at = node.now + timing.RESTORE_POLL_S
            node.reconcile_by(node.now + timing.RESTORE_POLL_S)
    elif not claim.is_leftover:
        claim.is_suspect = bool(node.watch_is_current) and not claim.pods


def _forget_old_pods(node: Node) -> None:
    for pod in list(node.pods.values()):
        gone_since = _gone_since(node, pod)
        if gone_since is not None and node.now - gone_since > timing.REMEMBER_S:
            lifetime.end(node, pod)
            watch.end(node, pod)
            pod.needs.clear()
            network_policy.settle(node, pod)
            saving.settle(node, pod)
            del node.pods[pod.ref.uid]


def _gone_since(node: Node, pod: PodRecord) -> float | None:
    """None while the pod may exist, or its sandbox may have devices."""
    if pod.saved.sandbox:
        return None
    if isinstance(pod.phase, Ended):
        return pod.phase.at
    return pod.named_at if pod.is_unknown and not pod.sandbox and node.watch_is_current else None


def _ask_to_sync(node: Node) -> None:
    sandboxes = filter(None, (pod.live_sandbox for pod in node.pods.values() if not pod.has_ended))
    live_ids = (sandbox.ref.id for sandbox in sandboxes if Doubt.IS_ALIVE not in sandbox.doubts)
    node.reconcile_asked_in_step = node.step
    node.emit(claim_messages.Sync(tuple(live_ids)))


def on_synced(node: Node, result: claim_messages.Attachments | Problem) -> None:
    asked_in_step, node.reconcile_asked_in_step = node.reconcile_asked_in_step or 0, None
    if isinstance(result, Problem):
        if result.code == Code.UNREACHABLE:
            node.lose_netagent(result)
        node.reconcile_by(node.now + timing.NETAGENT_PROBE_S)
        return
    by_sandbox: dict[str, list[claim_messages.Attachment]] = defaultdict(list)
    for attachment in result.attachments:
        by_sandbox[attachment.sandbox.id if attachment.sandbox else ""].append(attachment)
    for pod in node.pods.values():
        if (sandbox := pod.live_sandbox) is None:
            continue
        if sandbox.changed_in_step < asked_in_step and not sandbox.request:
            _take_attachments(node, pod, sandbox, by_sandbox[sandbox.ref.id])
        elif Doubt.WHAT_IS_ATTACHED in sandbox.doubts:
            node.reconcile_soon()
    sandboxes = (pod.sandbox for pod in node.pods.values() if pod.sandbox)
    attached_uids = frozenset(uid for sandbox in sandboxes for uid in sandbox.attachments)
    node.emit(effects.KeepOnlySpecs(attached_uids))
    relist.ask_if_due(node, result.attachments)


def _take_attachments(
    node: Node, pod: PodRecord, sandbox: SandboxRecord, attachments: list[claim_messages.Attachment]
) -> None:
    attached_uids = {attachment.claim.uid for attachment in attachments}
    lost_uids = [uid for uid in sandbox.attachments if uid not in attached_uids]
    is_dead = Doubt.IS_ALIVE in sandbox.doubts and (lost_uids or not sandbox.ref.netns)
    if not attachments and (is_dead or (pod.has_ended and pod.saved.sandbox)):
        lifetime.end(node, pod)
        return
    for uid in lost_uids:
        devices.lose(node, pod, uid)
        sandbox.doubts.add(Doubt.HAS_STRAY_DEVICES)  # The journal may have been lost.
    if attachments and attachments[0].sandbox and not sandbox.ref.netns:
        sandbox.ref = replace(sandbox.ref, netns=attachments[0].sandbox.netns)
    sandbox.doubts.discard(Doubt.WHAT_IS_ATTACHED)
    sandbox.in_specs = ()  # A spec that has gone from the disk is written again.
    devices.gain(node, pod, attachments)
