"""Records the runtime's calls about a sandbox. `answers` decides on them as the pod settles."""

from nicbus.bus.messages import Sandbox
from nicbus_plugin.lifecycle import effects, start_guards
from nicbus_plugin.lifecycle.calls import Call
from nicbus_plugin.lifecycle.pods import reading
from nicbus_plugin.lifecycle.problems import AT_WORK
from nicbus_plugin.lifecycle.sandboxes import detaching, lifetime
from nicbus_plugin.lifecycle.state import unwatched
from nicbus_plugin.lifecycle.state.doubts import Doubt
from nicbus_plugin.lifecycle.state.moves import move_sandbox
from nicbus_plugin.lifecycle.state.node import Node
from nicbus_plugin.lifecycle.state.records import PodRecord, SandboxRecord
from nicbus_plugin.lifecycle.state.sandbox_phases import Admitting, Attaching


def on_run(node: Node, ref: Sandbox, call: Call) -> None:
    pod, sandbox = lifetime.make_current(node, ref)
    sandbox.ref, sandbox.oversight = ref, unwatched.after_run_call(sandbox.oversight)
    sandbox.doubts.clear()
    start_guards.note_cdi_ids(node, pod, sandbox)
    _make_way_for_call(node, pod, sandbox)
    move_sandbox(sandbox, Admitting(call, sandbox.attempt))


def on_create_container(node: Node, ref: Sandbox, call: Call, unmarked_name: str) -> None:
    # Older runtimes may leave a sandbox out of both Synchronize and RunPodSandbox.
    pod, sandbox = lifetime.make_current(node, ref, Doubt.HAS_STRAY_DEVICES)
    sandbox.doubts.discard(Doubt.IS_ALIVE)
    if unmarked_name:
        start_guards.on_unmarked_container(node, pod, sandbox, unmarked_name)
    _make_way_for_call(node, pod, sandbox)
    if isinstance(sandbox.phase, Admitting):  # The runtime has gone on without its answer.
        move_sandbox(sandbox, Attaching(sandbox.attempt))
    sandbox.create_call = call


def _make_way_for_call(node: Node, pod: PodRecord, sandbox: SandboxRecord) -> None:
    if stale_call := sandbox.call:  # It came on an earlier connection.
        node.emit(effects.Answer(stale_call, AT_WORK))
    sandbox.create_call, pod.is_waiting = None, False
    node.listings.note_call(sandbox.ref)
    reading.hurry_for_runtime(node, pod)


def on_stop(node: Node, ref: Sandbox, *, is_removal: bool) -> None:
    pod = node.pod(ref.pod)
    sandbox = pod.sandbox_with_id(ref.id)
    node.listings.note_call(ref)
    if is_removal and not sandbox:
        return
    # Even a sandbox that was refused may have devices: netagent may have gone on with the attach.
    if pod.to_attach or (sandbox and sandbox.attachments):
        detaching.take_back(node, ref)
    elif sandbox:
        lifetime.end(node, pod)
