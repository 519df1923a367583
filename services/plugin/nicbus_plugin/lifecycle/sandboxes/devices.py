"""Which claims' devices a sandbox has. A claim's holder and its CDI spec follow from that."""

from collections.abc import Iterable

from nicbus.bus.claim_messages import Attachment
from nicbus_plugin.lifecycle import effects
from nicbus_plugin.lifecycle.fast_paths import early_attach, head_start
from nicbus_plugin.lifecycle.needs import grants
from nicbus_plugin.lifecycle.pods import waking
from nicbus_plugin.lifecycle.state.node import Node
from nicbus_plugin.lifecycle.state.records import PodRecord, SandboxRecord


def gain(node: Node, pod: PodRecord, attachments: Iterable[Attachment]) -> None:
    """netagent says that the pod's sandbox has these claims' devices."""
    assert pod.sandbox
    for attachment in attachments:
        claim = node.claim(attachment.claim)
        if claim.holder and claim.holder is not pod:
            lose(node, claim.holder, claim.ref.uid)
        claim.holder, claim.grants = pod, grants(attachment.devices)
        head_start.end(claim)
        pod.sandbox.attachments[claim.ref.uid] = attachment
        pod.sandbox.changed_in_step = node.step
        if not pod.has_ended:  # Else the claim's status may be another pod's.
            node.emit(effects.WriteStatus(claim.ref, attachment.devices, pod_uid=pod.ref.uid))
    node.touch(pod)


def lose(node: Node, pod: PodRecord, claim_uid: str) -> None:
    """The claim's devices are no longer in the pod's sandbox."""
    assert pod.sandbox
    remove_specs(node, pod.sandbox)
    claim = node.claim(pod.sandbox.attachments.pop(claim_uid).claim)
    claim.holder, pod.sandbox.changed_in_step = None, node.step
    node.touch(pod)


def lose_all(node: Node, pod: PodRecord, sandbox: SandboxRecord) -> None:
    for claim_uid in list(sandbox.attachments):
        lose(node, pod, claim_uid)


def remove_specs(node: Node, sandbox: SandboxRecord) -> None:
    sandbox.in_specs = ()
    for claim_uid in sandbox.attachments:
        node.emit(effects.RemoveSpec(claim_uid))


def missing_from(sandbox: SandboxRecord) -> list[str]:
    """The names of the devices that were attached and have gone."""
    return [device.device for device in sandbox.devices if device.missing]


def on_attachment(node: Node, attachment: Attachment) -> None:
    """netagent's notice of a change to a claim. Only Attach and Sync can complete a sandbox."""
    if (claim := node.claims.get(attachment.claim.uid)) is None:
        return
    holder, now_in = claim.holder, attachment.sandbox
    if holder and now_in and holder.sandbox_with_id(now_in.id):
        gain(node, holder, [attachment])
        return
    if holder:
        lose(node, holder, claim.ref.uid)
    elif now_in and early_attach.explains(node, now_in):
        return
    awaits_restore = claim.has_holds and claim.is_idle
    if holder or now_in or awaits_restore:  # In the first two cases it may have overtaken a reply.
        node.reconcile_soon()
    if now_in is None:
        node.emit(effects.WriteStatus(claim.ref, attachment.devices, if_staying=True))
        for pod in claim.pods.values():
            waking.unblock(node, pod)
