"""Rebuilds the records from the checkpoint that `pods.saving` wrote."""

from nicbus.bus.messages import Ref
from nicbus_plugin.lifecycle.inputs import Start
from nicbus_plugin.lifecycle.pods import users
from nicbus_plugin.lifecycle.recovery import synchronize
from nicbus_plugin.lifecycle.sandboxes import devices, lifetime
from nicbus_plugin.lifecycle.saved import SavedPod, SavedSandbox
from nicbus_plugin.lifecycle.state import unwatched
from nicbus_plugin.lifecycle.state.node import Node
from nicbus_plugin.lifecycle.state.records import EarlyAttach


def on_start(node: Node, start: Start) -> None:
    node.has_synchronized, node.cdi_off_in = start.has_synchronized, start.cdi_off_in
    synchronize.on_runtime_lost(node, "not connected yet")
    for uid, saved in start.saved.items():
        _restore_pod(node, uid, saved)
        if saved.sandbox:
            _restore_sandbox(node, saved.sandbox)


def _restore_pod(node: Node, uid: str, saved: SavedPod) -> None:
    pod = node.pod(_ref_in(saved) or Ref("", "", uid))
    pod.saved, pod.accounted_ids = saved, saved.accounted_ids
    pod.early_attach = EarlyAttach(saved.early_attach_in) if saved.early_attach_in else None
    if saved.needs:
        pod.has_rules = saved.needs.has_rules
        for need in saved.needs.needs:
            users.add_need(node, pod, need)
        if saved.needs.complete:
            pod.claim_names = tuple(pod.needs)


def _ref_in(saved: SavedPod) -> Ref | None:
    if saved.needs:
        return saved.needs.pod
    return saved.sandbox.sandbox.pod if saved.sandbox else None


def _restore_sandbox(node: Node, saved: SavedSandbox) -> None:
    pod, sandbox = lifetime.make_current(node, saved.sandbox)
    sandbox.oversight = unwatched.from_checkpoint(saved)
    for attachment in saved.attachments:
        claim = node.claim(attachment.claim)
        if claim.holder:
            devices.lose(node, claim.holder, claim.ref.uid)
        claim.holder, sandbox.attachments[claim.ref.uid] = pod, attachment
