"""Keeps each pod's checkpoint in line with its record. `recovery.restart` reads it back."""

from nicbus_plugin.lifecycle import effects
from nicbus_plugin.lifecycle.saved import PodNeeds, SavedPod, SavedSandbox
from nicbus_plugin.lifecycle.state import unwatched
from nicbus_plugin.lifecycle.state.node import Node
from nicbus_plugin.lifecycle.state.records import PodRecord, SandboxRecord


def settle(node: Node, pod: PodRecord) -> None:
    if (saved := _to_save(pod)) != pod.saved:
        node.emit(effects.SavePod(pod.ref.uid, pod.saved, saved))
        pod.saved = saved


def _to_save(pod: PodRecord) -> SavedPod:
    needs = tuple(filter(None, pod.needs.values()))
    sandbox = _sandbox_to_save(pod.live_sandbox)
    # A group's claim stays allocated, and a restart must not forget to clear its status.
    if not any(need.outlives_pod or not pod.has_ended for need in needs):
        return SavedPod(sandbox=sandbox)
    early_attach_in = pod.early_attach.sandbox_id if pod.early_attach else ""
    pod_needs = PodNeeds(pod.ref, needs, pod.is_read, pod.has_rules)
    return SavedPod(pod_needs, sandbox, pod.accounted_ids, early_attach_in)


def _sandbox_to_save(sandbox: SandboxRecord | None) -> SavedSandbox | None:
    if sandbox is None:
        return None
    is_exposed = unwatched.is_exposed(sandbox.oversight)
    if not (sandbox.attachments or is_exposed):
        return None
    ran_bare = unwatched.ran_bare(sandbox.oversight)
    return SavedSandbox(sandbox.ref, tuple(sandbox.attachments.values()), is_exposed, ran_bare)
