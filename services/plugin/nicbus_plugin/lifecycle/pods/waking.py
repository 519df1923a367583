"""Wakes a pod that nicbus has failed, as soon as it can start. The kubelet is slow to retry."""

from nicbus.bus.messages import Code, Problem
from nicbus.kube.objects import ref_of
from nicbus_plugin.lifecycle import effects, network_policy, start_guards, timing
from nicbus_plugin.lifecycle.inputs import PodsListed, Woken
from nicbus_plugin.lifecycle.problems import is_retryable
from nicbus_plugin.lifecycle.state.doubts import Doubt
from nicbus_plugin.lifecycle.state.node import Node
from nicbus_plugin.lifecycle.state.records import PodRecord


def on_registered(node: Node) -> None:
    """Until now the kubelet failed every pod with a claim, even those the watch has not shown."""
    node.is_registered, node.pod_listing = True, node.emit(effects.ListPods())
    for pod in node.pods.values():
        assume_waiting(pod)
        pod.wake_retry.reset()  # The pause is for a pod that one obstacle stops again and again.
        node.touch(pod)


def on_pods_listed(node: Node, reply: PodsListed) -> None:
    """If the list fails, the kubelet's own retry starts a pod that the watch shows late."""
    if reply.request is not node.pod_listing:
        return
    node.pod_listing = None
    if not isinstance(reply.result, Problem):
        for manifest in reply.result:
            if (pod := node.pod(ref_of(manifest))).is_unknown:
                assume_waiting(pod)


def assume_waiting(pod: PodRecord) -> None:
    """The kubelet may have failed the pod while the plugin was away."""
    if not (pod.sandbox and pod.sandbox.has_had_container):
        pod.is_waiting = True
    if not pod.live_sandbox:  # The error that refused its last sandbox is not what it waits for.
        pod.last_error = None


def unblock(node: Node, pod: PodRecord) -> None:
    """What stood in the pod's way may have gone."""
    if pod.last_error and is_retryable(pod.last_error):
        pod.last_error = None
        if pod.sandbox:
            pod.sandbox.retry.at = node.now
    node.touch(pod)


def settle(node: Node, pod: PodRecord) -> None:
    if not pod.is_waiting:
        return
    if _can_start(node, pod) and node.has_come(pod.wake_retry.at, pod):
        _wake(node, pod)
    else:  # A claim that has failed is retried only for a pod that waits.
        node.touch(*(claim for claim in node.claims_of(pod) if claim.last_error))


def _can_start(node: Node, pod: PodRecord) -> bool:
    if not (pod.is_staying and pod.is_read and node.is_registered and any(pod.needs.values())):
        return False
    if sandbox := pod.live_sandbox:
        return sandbox.is_ready and Doubt.WHAT_IS_ATTACHED not in sandbox.doubts
    if node.is_stopping or node.obstacle or pod.last_error or start_guards.refusal(node, pod):
        return False
    return not network_policy.obstacle(node, pod) and not any(
        claim.last_error or claim.unprepare_calls or claim.prepare_calls
        for claim in node.claims_of(pod)
    )


def _wake(node: Node, pod: PodRecord) -> None:
    pod.is_waiting = False
    pod.wake_retry.back_off(timing.WAKES, node.now)
    node.emit(effects.Wake(pod.ref))


def on_woken(node: Node, reply: Woken) -> None:
    if reply.result and reply.result.code == Code.UNREACHABLE:
        node.pod(reply.request.pod).is_waiting = True
