"""Reads a pod's claims from the API server, and the pod too if the watch is yet to show it."""

from nicbus.bus.messages import Code, Problem
from nicbus_plugin.lifecycle import effects, timing
from nicbus_plugin.lifecycle.fast_paths import head_start
from nicbus_plugin.lifecycle.inputs import PodClaimsRead, PodRead
from nicbus_plugin.lifecycle.needs import need_of
from nicbus_plugin.lifecycle.pods import users, waking, watch
from nicbus_plugin.lifecycle.state.claim_phases import Preparing
from nicbus_plugin.lifecycle.state.node import Node
from nicbus_plugin.lifecycle.state.records import PodRecord


def settle(node: Node, pod: PodRecord) -> None:
    """Read the claims that the pod names and that are not known yet."""
    if not pod.claim_names or pod.is_read or pod.has_ended or pod.read:
        return
    if node.has_come(pod.read_retry.at, pod):
        names = tuple(name for name in pod.claim_names if name not in pod.needs)
        pod.read = node.emit(effects.ReadPodClaims(pod.ref, names, bool(pod.live_sandbox)))


def hurry_for_runtime(node: Node, pod: PodRecord) -> None:
    """The runtime is waiting to hear whether the pod needs devices."""
    pod.read_retry.reset()
    if pod.claim_names is None:
        if not pod.read and _is_worth_the_wait(node):
            pod.read = node.emit(effects.ReadPod(pod.ref))
    elif isinstance(pod.read, effects.ReadPodClaims) and not pod.read.is_final:
        pod.read = None  # `settle` sends a final read in its place.


def _is_worth_the_wait(node: Node) -> bool:
    """With the API server away, a read is tried only if a prepared claim has no known pod."""
    if node.watch_is_current is not False:
        return True
    return any(claim.is_prepared and not claim.pods for claim in node.claims.values())


def hurry_for_kubelet(node: Node, pod: PodRecord) -> None:
    """A prepare is waiting to hear what the pod lists, and the watch may be behind."""
    if node.refuses_unlisted and not pod.read:
        pod.read_retry.reset()
        node.touch(pod)
        if pod.manifest is None:
            pod.read = node.emit(effects.ReadPod(pod.ref))


def on_reply(node: Node, reply: PodRead | PodClaimsRead) -> None:
    pod = node.pods.get(reply.request.pod.uid)
    if pod is None or pod.read is not reply.request:
        return
    pod.read = None
    node.touch(pod)
    if isinstance(reply, PodRead):
        _on_pod_read(node, pod, reply)
    else:
        _on_claims_read(node, pod, reply)


def _on_pod_read(node: Node, pod: PodRecord, reply: PodRead) -> None:
    if isinstance(reply.result, Problem):
        if node.watch_is_current is None:
            node.watch_is_current = False
    elif reply.result and reply.result.metadata.uid == pod.ref.uid:
        if pod.manifest is None:
            watch.on_changed(node, reply.result)
    elif pod.needs:
        watch.end(node, pod)


def _on_claims_read(node: Node, pod: PodRecord, reply: PodClaimsRead) -> None:
    pod.read_retry.back_off(timing.BACKGROUND, node.now)
    if isinstance(reply.result, Problem):
        if reply.request.is_final:
            message = f"nicbus can't read the pod's claims: {reply.result.message}"
            pod.last_error = Problem(Code.UNREACHABLE, message)
        return
    waking.unblock(node, pod)
    our_claims = []
    for name, manifest in zip(reply.request.names, reply.result, strict=True):
        if not (reply.request.is_final or (manifest and manifest.is_reserved_for(pod.ref.uid))):
            continue
        if manifest and (need := need_of(manifest)):
            users.add_need(node, pod, need)
            claim = node.claim(need.claim)
            if not isinstance(claim.phase, Preparing):
                claim.manifest = manifest
            our_claims.append(claim)
        else:
            pod.needs.setdefault(name, None)
    users.touch_claims_being_asked_for(node, pod)
    head_start.offer(node, pod, our_claims)
