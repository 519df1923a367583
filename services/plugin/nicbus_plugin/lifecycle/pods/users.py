"""The pods that use each claim."""

from nicbus.bus.messages import Ref
from nicbus.kube.claims import Claim
from nicbus_plugin.lifecycle import timing
from nicbus_plugin.lifecycle.needs import Need, need_of
from nicbus_plugin.lifecycle.state.node import Node
from nicbus_plugin.lifecycle.state.records import PodRecord


def add_need(node: Node, pod: PodRecord, need: Need) -> None:
    before = pod.needs.get(need.claim.name)
    pod.needs[need.claim.name] = need
    if before and (namesake := node.claims.get(before.claim.uid)):
        namesake.pods.pop(pod.ref.uid, None)
        node.touch(namesake)
    if not pod.has_ended:
        claim = node.claim(need.claim)
        if claim.was_refused and pod.ref.uid not in claim.pods and not pod.sandbox:
            pod.is_waiting = True  # The call that was refused may have been for this pod.
        if (other := claim.presumed_caller) and pod.ref.uid not in claim.pods:
            claim.presumed_caller = None
            if not (other.sandbox or other.has_ended):  # The call may have been for this pod.
                other.is_waiting = True
                node.touch(other)
        claim.pods[pod.ref.uid], claim.outlives_pods = pod, need.outlives_pod


def learn_from(node: Node, manifest: Claim) -> None:
    """Note the pods that a claim is reserved for, so that they are known if the watch is behind."""
    if need := need_of(manifest):
        for user in manifest.status.reserved_for:
            if user.resource == "pods":
                add_need(node, node.pod(Ref(need.claim.namespace, user.name, user.uid)), need)


def touch_claims_being_asked_for(node: Node, pod: PodRecord) -> None:
    """The kubelet's prepare may be waiting to hear what the pod lists."""
    node.touch(*(claim for claim in node.claims_of(pod) if claim.prepare_calls))


def newcomer(node: Node, claim: Ref) -> PodRecord | None:
    """A pod that is about to start with the claim. Each pod counts for a bounded time."""
    for pod in node.pods.values():
        # With the API server away since the plugin started, the checkpoint is all that is known.
        may_be_pending = pod.is_pending or (pod.is_unknown and not node.watch_is_current)
        if may_be_pending and node.now < pod.awaited_until and _may_need(pod, claim):
            pod.awaited_until = min(pod.awaited_until, node.now + timing.AWAIT_S)
            return pod
    return None


def _may_need(pod: PodRecord, claim: Ref) -> bool:
    if claim.name in pod.needs:
        need = pod.needs[claim.name]
        return bool(need and need.to_attach and need.claim.uid == claim.uid)
    # Until the pod's claims have been read, which can lag on a busy node, the name is enough.
    return claim.name in (pod.claim_names or ()) and pod.ref.namespace == claim.namespace
