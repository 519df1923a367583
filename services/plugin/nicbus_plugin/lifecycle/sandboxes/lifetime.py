"""The beginning and the end of a sandbox's record. A pod has one sandbox at a time."""

from nicbus.bus.messages import Code, Problem, Sandbox
from nicbus_plugin.lifecycle import effects
from nicbus_plugin.lifecycle.fast_paths import early_attach
from nicbus_plugin.lifecycle.sandboxes import devices, late_starts
from nicbus_plugin.lifecycle.state import unwatched
from nicbus_plugin.lifecycle.state.doubts import Doubt
from nicbus_plugin.lifecycle.state.moves import move_sandbox
from nicbus_plugin.lifecycle.state.node import Node
from nicbus_plugin.lifecycle.state.records import PodRecord, SandboxRecord
from nicbus_plugin.lifecycle.state.sandbox_phases import Ended


def make_current(
    node: Node, ref: Sandbox, *doubts_if_new: Doubt
) -> tuple[PodRecord, SandboxRecord]:
    """Make `ref` its pod's sandbox. The runtime may never announce the end of the one before."""
    pod = node.pod(ref.pod)
    known = pod.sandbox_with_id(ref.id)
    if known and known.is_live:
        return pod, known
    was_refused_too_late = known is not None
    if not was_refused_too_late:
        end(node, pod)
    is_exposed = was_refused_too_late or early_attach.began_in(pod, ref)
    oversight = unwatched.Exposed() if is_exposed else unwatched.Watched()
    pod.sandbox = SandboxRecord(ref, node.now, oversight, set(doubts_if_new))
    pod.last_error = None
    return pod, pod.sandbox


def end(node: Node, pod: PodRecord) -> None:
    """End the pod's sandbox, if it has one."""
    if (sandbox := pod.sandbox) is None:
        return
    late_starts.on_sandbox_ended(pod, sandbox)
    devices.lose_all(node, pod, sandbox)
    if call := sandbox.call:
        node.emit(effects.Answer(call, Problem(Code.FAILED, "the sandbox has ended")))
    move_sandbox(sandbox, Ended())
    pod.sandbox = None
    node.touch(pod, *node.claims_of(pod))


def on_netns_missing(node: Node, ref: Sandbox) -> None:
    """A prepare could not look for devices in the sandbox. CRI-O lists such ones after a reboot."""
    pod = node.pod(ref.pod)
    if (sandbox := pod.sandbox_with_id(ref.id)) and sandbox.is_live:
        sandbox.doubts.discard(Doubt.HAS_STRAY_DEVICES)
        if Doubt.IS_ALIVE in sandbox.doubts:
            end(node, pod)
