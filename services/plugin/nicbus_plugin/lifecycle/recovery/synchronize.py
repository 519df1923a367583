"""Takes in the sandboxes that the runtime lists at the start of each NRI connection."""

import math
from collections import defaultdict

from nicbus.bus.messages import Code, Problem
from nicbus_plugin.lifecycle import effects, start_guards, timing
from nicbus_plugin.lifecycle.inputs import ListedSandbox, Synchronize
from nicbus_plugin.lifecycle.sandboxes import late_starts, lifetime
from nicbus_plugin.lifecycle.state import unwatched
from nicbus_plugin.lifecycle.state.doubts import Doubt
from nicbus_plugin.lifecycle.state.listings import Listings
from nicbus_plugin.lifecycle.state.node import Node
from nicbus_plugin.lifecycle.state.records import PodRecord


def on_runtime_lost(node: Node, why: str) -> None:
    message = f"nicbus is not connected to the container runtime: {why}"
    if node.runtime_error != (problem := Problem(Code.UNREACHABLE, message)):
        node.runtime_error = problem
        node.touch(*node.claims.values())


def on_synchronize(node: Node, event: Synchronize) -> None:
    start_guards.on_runtime_known(node, event.runtime_id)
    by_pod: dict[str, list[ListedSandbox]] = defaultdict(list)
    for listed in event.listed:
        by_pod[node.pod(listed.sandbox.pod).ref.uid].append(listed)
    for uid, pod in node.pods.items():
        _synchronize_pod(node, pod, by_pod[uid])
    if not node.has_synchronized:
        node.emit(effects.SaveSynchronized())
    node.has_synchronized, node.runtime_error, node.reconcile_at = True, None, node.now
    node.listings = Listings(
        recheck_at=node.now + timing.SANDBOX_STARTS_S,
        named_by=node.now if node.watch_is_current else math.inf,
    )
    node.touch_all()


def _synchronize_pod(node: Node, pod: PodRecord, all_listed: list[ListedSandbox]) -> None:
    if pod.sandbox:
        pod.sandbox.oversight = unwatched.after_reconnecting(pod.sandbox.oversight)
    if live := _choose_live(_possibly_live(pod, all_listed)):
        take_listed(node, pod, live)
    else:
        lifetime.end(node, pod)
    if not (live and live.is_running):
        pod.is_waiting = True
    pod.wake_retry.reset()
    for listed in all_listed:
        if not node.has_synchronized:
            # It is of an earlier boot or driver: nicbus has prepared nothing for it.
            late_starts.account_for(pod, listed.sandbox.id)
        elif listed is not live and listed.sandbox.id not in pod.accounted_ids:
            pod.missed.append(listed.sandbox)


def _signs_of_life(listed: ListedSandbox) -> tuple[bool, ...]:
    """The surest first. NRI gives no state for a sandbox, and runtimes differ in what they show.

    containerd 1.7 shows a path and a process only for a live sandbox. containerd 2.3 may show
    neither for one that an older version made. CRI-O shows a path and no process for all.
    """
    return listed.has_process, bool(listed.sandbox.netns), listed.is_running


def _possibly_live(pod: PodRecord, all_listed: list[ListedSandbox]) -> list[ListedSandbox]:
    attached_id = pod.sandbox.ref.id if pod.sandbox and pod.sandbox.attachments else None
    return [
        listed
        for listed in all_listed
        if any(_signs_of_life(listed)) or listed.sandbox.id == attached_id
    ]


def _choose_live(candidates: list[ListedSandbox]) -> ListedSandbox | None:
    """Of equals the first wins, as CRI-O lists the newest first. netagent settles any doubt."""
    return max(candidates, key=_signs_of_life, default=None)


def take_listed(node: Node, pod: PodRecord, listed: ListedSandbox) -> None:
    """Make the listed sandbox the pod's, and note what must be found out about it."""
    _, sandbox = lifetime.make_current(node, listed.sandbox, Doubt.HAS_STRAY_DEVICES)
    sandbox.work_began_at = node.now
    sandbox.doubts.add(Doubt.WHAT_IS_ATTACHED)
    if listed.has_process or (listed.sandbox.netns and listed.is_running):
        sandbox.doubts.discard(Doubt.IS_ALIVE)
    else:
        sandbox.doubts.add(Doubt.IS_ALIVE)
    unmarked_names = tuple(
        container.name for container in listed.containers if not container.has_cdi_edits
    )
    # A container with CDI's edits had this sandbox's spec, or was stopped by an older spec's hook.
    has_bare_container = bool(unmarked_names) or (listed.is_running and not sandbox.attachments)
    sandbox.oversight = unwatched.after_listing(
        sandbox.oversight,
        has_devices=bool(sandbox.attachments),
        has_bare_container=has_bare_container,
        unmarked_names=unmarked_names,
    )
    if has_bare_container or listed.is_running:
        sandbox.has_had_container, pod.awaited_until, pod.is_waiting = True, node.now, False
    late_starts.report_lacking_files(node, pod, sandbox, listed.containers)
