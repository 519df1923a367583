"""The early attach: netagent moves a pod's devices while the runtime starts its sandbox.

`on_networked` is the entry point. RunPodSandbox asks for the same attach, and joins it or is given
its answer. So the early attach decides nothing, and its cue may come late or never.
"""

from nicbus.bus.messages import Sandbox
from nicbus_plugin.lifecycle import effects, network_policy, start_guards
from nicbus_plugin.lifecycle.state.node import Node
from nicbus_plugin.lifecycle.state.records import EarlyAttach, Networked, PodRecord

# How long a plugin that is stopping stays for the RunPodSandbox that follows an early attach.
_RUN_CALL_AWAITED_S = 2.0
# How long the cue is kept for a pod that can't be attached yet, as while its probe runs.
_CUE_LASTS_S = 0.5


def on_networked(node: Node, sandbox: Sandbox) -> None:
    """CNI has set up the sandbox. Its attach begins once nothing stands in the way."""
    if (pod := node.pods.get(sandbox.pod.uid)) and _is_news(pod, sandbox):
        pod.networked = Networked(sandbox, node.now)
        node.touch(pod)


def settle(node: Node, pod: PodRecord) -> None:
    if (cue := pod.networked) is None:
        return
    if pod.live_sandbox or node.now > cue.heard_at + _CUE_LASTS_S or not _is_news(pod, cue.sandbox):
        pod.networked = None
    elif _can_attach_now(node, pod):
        pod.networked, pod.early_attach = None, EarlyAttach(cue.sandbox.id, node.now)
        node.emit(effects.BeginAttach(pod.attach_message(cue.sandbox)))


def _is_news(pod: PodRecord, sandbox: Sandbox) -> bool:
    is_known = pod.sandbox_with_id(sandbox.id) or sandbox.id in pod.accounted_ids
    return not (is_known or began_in(pod, sandbox))


def _can_attach_now(node: Node, pod: PodRecord) -> bool:
    if not (pod.is_read and pod.is_staying and pod.to_attach):
        return False
    if pod.last_error or node.obstacle or node.is_stopping:
        return False
    if start_guards.refusal(node, pod) or network_policy.obstacle(node, pod):
        return False
    claims = ((need, node.claims[need.claim.uid]) for need in pod.to_attach)
    return all(claim.is_prepared_for(need) and not claim.holder for need, claim in claims)


def began_in(pod: PodRecord, sandbox: Sandbox) -> bool:
    return pod.early_attach is not None and pod.early_attach.sandbox_id == sandbox.id


def explains(node: Node, sandbox: Sandbox) -> bool:
    """Whether an early attach is why netagent has devices in a sandbox that has no record."""
    pod = node.pods.get(sandbox.pod.uid)
    return pod is not None and began_in(pod, sandbox) and _awaits_run_call(pod)


def run_call_awaited_until(pod: PodRecord) -> float:
    if pod.early_attach and _awaits_run_call(pod):
        return pod.early_attach.began_at + _RUN_CALL_AWAITED_S
    return 0


def _awaits_run_call(pod: PodRecord) -> bool:
    if pod.early_attach is None or pod.sandbox:
        return False
    return pod.early_attach.sandbox_id not in pod.accounted_ids
