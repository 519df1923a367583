"""Refuses a pod whose containers CDI would not hold back while the plugin is away.

Only a pod with no sandbox is refused. That happens at prepare and again at RunPodSandbox, as the
kubelet does not repeat a prepare for a second pod or a new sandbox. A sandbox that exists is always
served: left without its devices, it would start bare as soon as the plugin went away.
"""

from nicbus.bus.messages import Code, Problem
from nicbus.kube import unlisted
from nicbus_plugin.lifecycle import effects
from nicbus_plugin.lifecycle.state.doubts import Doubt
from nicbus_plugin.lifecycle.state.node import Node
from nicbus_plugin.lifecycle.state.records import ClaimRecord, PodRecord, SandboxRecord
from nicbus_plugin.lifecycle.state.sandbox_phases import Admitting

CDI_OFF = (
    "the container runtime has CDI off, so nothing would keep a container from starting without "
    "its devices while nicbus is away. Set enable_cdi = true in containerd's config and restart "
    f"it (it must be 1.7.2 or later), or run nicbus with {unlisted.ALLOW}"
)
POD_UNKNOWN = Problem(
    Code.UNREACHABLE,
    "nicbus can't tell whether the claim's pod lists it: the API server has not told of that pod",
)


def _served_requests(pod: PodRecord) -> set[unlisted.Request]:
    requests: set[unlisted.Request] = set()
    for need in pod.to_attach:
        names = (grant.request for grant in need.to_attach)
        requests.update(unlisted.requests(need.claim.name, names))
    return requests


def is_held_back(node: Node, pod: PodRecord) -> bool:
    """Whether CDI is known to stop the pod's containers in a sandbox that lacks devices."""
    if pod.manifest is None or node.is_cdi_off:
        return False
    return not unlisted.unguarded(pod.manifest, _served_requests(pod))


def lists_a_claim(pod: PodRecord, container_name: str) -> bool:
    if pod.manifest is None:
        return False
    container = pod.manifest.container(container_name)
    return unlisted.lists_any(pod.manifest, container, _served_requests(pod))


def refusal(node: Node, pod: PodRecord) -> Problem | None:
    """Why the pod may not have a new sandbox. None also while too little is known to say."""
    if not (node.refuses_unlisted and pod.to_attach):
        return None
    if node.is_cdi_off:
        return Problem(Code.INVALID, CDI_OFF)
    if pod.manifest is None or not pod.is_read:
        return None
    why = unlisted.explain(pod.manifest, _served_requests(pod))
    return Problem(Code.INVALID, f"pod {pod.ref.name} is refused: {why}") if why else None


def _is_running(pod: PodRecord) -> bool:
    sandbox = pod.live_sandbox
    if sandbox is None or isinstance(sandbox.phase, Admitting):
        return False
    return bool(sandbox.attachments) or Doubt.IS_ALIVE not in sandbox.doubts


def prepare_refusal(node: Node, claim: ClaimRecord) -> Problem | None:
    """Why the kubelet's prepare is refused. POD_UNKNOWN holds it until the pods have been read.

    The call does not name its pod, so it passes if any of the claim's pods may start.
    """
    if not (node.refuses_unlisted and claim.manifest and claim.manifest.to_attach()):
        return None
    if node.runtime_error:  # A pod that runs can't be told from a pod that is about to.
        return None
    pods = claim.pods.values()
    if any(_is_running(pod) or is_held_back(node, pod) for pod in pods):
        return None
    refusals = [refusal(node, pod) for pod in pods]
    return refusals[-1] if refusals and all(refusals) else POD_UNKNOWN


def note_cdi_ids(node: Node, pod: PodRecord, sandbox: SandboxRecord) -> None:
    """At RunPodSandbox. The kubelet has no CDI ids for a claim that DraNet prepared."""
    sandbox.cdi_requests = frozenset(
        request for claim in node.claims_of(pod) for request in claim.cdi_requests
    )


def on_unmarked_container(node: Node, pod: PodRecord, sandbox: SandboxRecord, name: str) -> None:
    """The runtime asks about a container that has none of CDI's edits."""
    if not node.is_cdi_off and _shows_cdi_off(pod, sandbox, name):
        node.cdi_off_in = node.runtime_id
        node.emit(effects.SaveCdiOff(node.cdi_off_in))
        node.touch_all()


def _shows_cdi_off(pod: PodRecord, sandbox: SandboxRecord, container_name: str) -> bool:
    """A runtime applies CDI's edits before it asks NRI. With CDI off it drops them silently."""
    if pod.manifest is None:
        return False
    container = pod.manifest.container(container_name)
    return unlisted.lists_any(pod.manifest, container, sandbox.cdi_requests)


def on_runtime_known(node: Node, runtime_id: str) -> None:
    """Only a restart of the runtime can turn CDI on. If it is still off, the next pod shows it."""
    node.runtime_id = runtime_id
    if node.cdi_off_in is not None:
        node.cdi_off_in = runtime_id if node.is_cdi_off else None
        node.emit(effects.SaveCdiOff(node.cdi_off_in))
