"""After SIGTERM: which attaches the plugin stays for. It begins no other."""

from nicbus.bus.messages import Code, Problem
from nicbus_plugin.lifecycle import timing
from nicbus_plugin.lifecycle.state import Node, PodPhase, PodState, SandboxPhase, SandboxState

STOPPING = Problem(Code.UNREACHABLE, "nicbus is stopping on this node")


def on_stopping(node: Node) -> None:
    node.is_stopping = True
    node.touch(*node.pods.values(), *node.claims.values())


def forbids_attach(node: Node, pod: PodState, sandbox: SandboxState) -> bool:
    if not node.is_stopping or pod.ref.uid in node.attaching:
        return False
    return pod.begun_in != sandbox.ref.id or pod.last_error is not None


def is_under_way(node: Node, now: float) -> bool:
    """Whether some pod is in the middle of a start that a little more time would complete."""
    return not node.runtime_error and any(
        now < _awaited_until(node, pod) for pod in node.pods.values() if pod.is_staying
    )


def _awaited_until(node: Node, pod: PodState) -> float:
    if (sandbox := pod.live_sandbox) is None:
        is_early = not pod.sandbox and pod.begun_in not in ("", *pod.accounted)
        return pod.begun_at + timing.EARLY_ATTACH_S if is_early else 0
    is_attaching = pod.ref.uid in node.attaching and not node.netagent_error
    # A container that lists no claim gets its device files from the plugin alone.
    awaits_files = (
        sandbox.phase is SandboxPhase.READY
        and pod.phase is PodPhase.PENDING
        and any(device.nodes for one in sandbox.attachments.values() for device in one.devices)
    )
    return sandbox.since + timing.ATTACH_HUNG_S if is_attaching or awaits_files else 0
