"""After SIGTERM the plugin stays for the attaches that are under way, and begins no other."""

from nicbus.bus.messages import Code, Problem
from nicbus_plugin.lifecycle import timing
from nicbus_plugin.lifecycle.fast_paths import early_attach
from nicbus_plugin.lifecycle.state.node import Node
from nicbus_plugin.lifecycle.state.records import PodRecord, SandboxRecord

STOPPING = Problem(Code.UNREACHABLE, "nicbus is stopping on this node")


def on_stopping(node: Node) -> None:
    node.is_stopping = True
    node.touch_all()


def forbids_attach(node: Node, pod: PodRecord, sandbox: SandboxRecord) -> bool:
    if not node.is_stopping or sandbox.attempt:
        return False
    return not early_attach.began_in(pod, sandbox.ref) or pod.last_error is not None


def is_under_way(node: Node, now: float) -> bool:
    """Whether some pod is in the middle of a start that a little more time would complete."""
    return not node.runtime_error and any(
        now < _awaited_until(node, pod) for pod in node.pods.values() if pod.is_staying
    )


def _awaited_until(node: Node, pod: PodRecord) -> float:
    if (sandbox := pod.live_sandbox) is None:
        return early_attach.run_call_awaited_until(pod)
    is_attaching = sandbox.attempt and not node.netagent_error
    # A container that lists no claim gets its device files from the plugin alone.
    awaits_files = (
        sandbox.is_ready and pod.is_pending and any(device.nodes for device in sandbox.devices)
    )
    return sandbox.work_began_at + timing.ATTACH_HUNG_S if is_attaching or awaits_files else 0
