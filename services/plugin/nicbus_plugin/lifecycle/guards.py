"""Refusing a pod that nothing would hold back while the plugin is away.

Only a pod with no sandbox is refused: at prepare, and at RunPodSandbox, as the kubelet does not
prepare a claim again for a second pod or a new sandbox. A sandbox that exists is always served.
Left without its devices it would start bare as soon as the plugin went away.
"""

from nicbus.bus.messages import Code, Problem
from nicbus.kube import unlisted
from nicbus_plugin.lifecycle import effects
from nicbus_plugin.lifecycle.state import LocalClaim, Node, PodState, SandboxPhase, SandboxState

CDI_OFF = (
    "the container runtime has CDI off, so nothing would keep a container from starting without "
    "its devices while nicbus is away. Set enable_cdi = true in containerd's config and restart "
    f"it (it must be 1.7.2 or later), or run nicbus with {unlisted.ALLOW}"
)
POD_UNKNOWN = Problem(
    Code.UNREACHABLE,
    "nicbus can't tell whether the claim's pod lists it: the API server has not told of that pod",
)


def _served(pod: PodState) -> set[unlisted.Request]:
    return {
        request
        for need in pod.to_attach
        for request in unlisted.requests(need.claim.name, (g.request for g in need.to_attach))
    }


def is_held_back(node: Node, pod: PodState) -> bool:
    """Whether CDI stops its containers in a sandbox that lacks devices, as far as is known."""
    if pod.manifest is None or node.is_cdi_off:
        return False
    return not unlisted.unguarded(pod.manifest, _served(pod))


def lists_a_claim(pod: PodState, container_name: str) -> bool:
    if pod.manifest is None:
        return False
    return unlisted.lists_any(pod.manifest, pod.manifest.container(container_name), _served(pod))


def refusal(node: Node, pod: PodState) -> Problem | None:
    """Why the pod may not have a new sandbox. None also while too little is known to say."""
    if not (node.refuses_unlisted and pod.to_attach):
        return None
    if node.is_cdi_off:
        return Problem(Code.INVALID, CDI_OFF)
    if pod.manifest and pod.is_read and (why := unlisted.explain(pod.manifest, _served(pod))):
        return Problem(Code.INVALID, f"pod {pod.ref.name} is refused: {why}")
    return None


def _is_running(pod: PodState) -> bool:
    sandbox = pod.live_sandbox
    if sandbox is None or sandbox.phase is SandboxPhase.ADMITTING:
        return False
    return bool(sandbox.attachments) or not sandbox.in_doubt


def prepare_refusal(node: Node, claim: LocalClaim) -> Problem | None:
    """The kubelet's call does not say whose it is, so any pod that may start lets it through.

    POD_UNKNOWN holds the call until the claim's pods have been read.
    """
    # Without the runtime's list, a pod that runs can't be told from one that is about to.
    if (
        not (node.refuses_unlisted and claim.found and claim.found.to_attach())
        or node.runtime_error
    ):
        return None
    users = claim.pods.values()
    if any(_is_running(pod) or is_held_back(node, pod) for pod in users):
        return None
    refusals = [refusal(node, pod) for pod in users]
    return refusals[-1] if refusals and all(refusals) else POD_UNKNOWN


def note_cdi_ids(node: Node, pod: PodState, sandbox: SandboxState) -> None:
    """At RunPodSandbox. The kubelet has no CDI ids for a claim that DraNet prepared."""
    sandbox.cdi_requests = frozenset(
        request for claim in node.claims_of(pod) for request in claim.cdi_requests
    )


def on_unmarked_container(node: Node, pod: PodState, sandbox: SandboxState, name: str) -> None:
    """A runtime applies CDI's edits before it asks NRI. One with CDI off drops them silently."""
    if node.is_cdi_off or pod.manifest is None:
        return
    if unlisted.lists_any(pod.manifest, pod.manifest.container(name), sandbox.cdi_requests):
        node.cdi_off_in = node.runtime_id
        node.emit(effects.SaveCdiOff(node.cdi_off_in))
        node.touch(*node.pods.values(), *node.claims.values())


def on_runtime_known(node: Node, runtime_id: str) -> None:
    """CDI can be turned on only by a restart of the runtime, and then the next pod shows it."""
    node.runtime_id = runtime_id
    if node.cdi_off_in is not None:
        node.cdi_off_in = runtime_id if node.is_cdi_off else None
        node.emit(effects.SaveCdiOff(node.cdi_off_in))
