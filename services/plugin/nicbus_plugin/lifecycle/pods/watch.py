"""Follows each pod's phase, as the API server tells it."""

from nicbus.kube.objects import ref_of
from nicbus.kube.pods import Pod
from nicbus_plugin.lifecycle.pods import users, waking
from nicbus_plugin.lifecycle.state.moves import move_pod
from nicbus_plugin.lifecycle.state.node import Node
from nicbus_plugin.lifecycle.state.pod_phases import Deleting, Ended, Pending, Running
from nicbus_plugin.lifecycle.state.records import PodRecord


def on_changed(node: Node, manifest: Pod, *, is_deleted: bool = False) -> None:
    pod, claim_names = node.pod(ref_of(manifest)), manifest.claim_names()
    if pod.is_unknown:
        if pod.is_read:  # From the checkpoint, which leaves out other drivers' claims.
            pod.needs = dict.fromkeys(claim_names) | pod.needs
        if node.pod_listing or not (node.is_registered and node.has_listed_pods):
            waking.assume_waiting(pod)
    pod.ref, pod.claim_names = ref_of(manifest), claim_names
    users.touch_claims_being_asked_for(node, pod)
    if is_deleted or manifest.has_ended:
        end(node, pod, manifest)
        return
    had_ended = pod.has_ended
    move_pod(node, pod, _live_phase(manifest))
    if had_ended:  # A list that was older than the pod left it out.
        pod.last_error = None
        for need in filter(None, list(pod.needs.values())):
            users.add_need(node, pod, need)


def _live_phase(manifest: Pod) -> Pending | Running | Deleting:
    if manifest.metadata.deletion_timestamp:
        return Deleting(manifest)
    return Pending(manifest) if manifest.status.phase == "Pending" else Running(manifest)


def on_watch_changed(node: Node, listed_uids: frozenset[str] | None) -> None:
    node.watch_is_current = listed_uids is not None
    if listed_uids is None:
        return
    node.has_listed_pods = True
    node.listings.note_pods_named(node.now)
    node.reconcile_soon()
    for uid, pod in node.pods.items():
        pod.read_retry.reset()
        node.touch(pod)
        if uid not in listed_uids and (pod.needs or not pod.is_unknown):
            end(node, pod)


def end(node: Node, pod: PodRecord, last_manifest: Pod | None = None) -> None:
    manifest = last_manifest or pod.manifest
    if isinstance(pod.phase, Ended):
        move_pod(node, pod, Ended(pod.phase.at, manifest))
        return
    move_pod(node, pod, Ended(node.now, manifest))
    for claim in node.claims_of(pod):
        claim.pods.pop(pod.ref.uid, None)
    if pod.sandbox and pod.sandbox.attachments:  # The runtime may never announce its end.
        node.reconcile_soon()
