"""What is true of the state between any two steps. The simulator checks it."""

from collections.abc import Iterable

from nicbus_plugin.lifecycle.state.node import Node, Record
from nicbus_plugin.lifecycle.state.records import ClaimRecord, PodRecord, SandboxRecord
from nicbus_plugin.lifecycle.state.sandbox_phases import Admitting, Ended


def check(node: Node, only: Iterable[Record] | None = None) -> None:
    """Raises AssertionError. `only` narrows the check to the records that a step has touched."""
    for record in (*node.pods.values(), *node.claims.values()) if only is None else only:
        if isinstance(record, PodRecord) and node.pods.get(record.ref.uid) is record:
            _check_pod(node, record)
        elif isinstance(record, ClaimRecord) and node.claims.get(record.ref.uid) is record:
            _check_claim(node, record)


def _check_pod(node: Node, pod: PodRecord) -> None:
    if not pod.has_ended:
        for need in pod.to_attach:
            assert pod.ref.uid in node.claims[need.claim.uid].pods, f"{need.claim} lacks {pod.ref}"
    if pod.sandbox:
        _check_sandbox(node, pod, pod.sandbox)


def _check_sandbox(node: Node, pod: PodRecord, sandbox: SandboxRecord) -> None:
    assert not isinstance(sandbox.phase, Ended), f"{pod.ref} keeps a sandbox that has ended"
    assert not (isinstance(sandbox.phase, Admitting) and sandbox.create_call), "two calls wait"
    for uid in sandbox.attachments:
        assert node.claims[uid].holder is pod, f"claim {uid} has two holders"
    if sandbox.is_ready:
        assert all(need.claim.uid in sandbox.attachments for need in pod.to_attach), pod.ref
        assert not any(device.missing for device in sandbox.devices), f"{pod.ref} lacks a device"


def _check_claim(node: Node, claim: ClaimRecord) -> None:
    assert claim.suspect_read in (None, claim.request), f"{claim.ref} has two requests in flight"
    if holder := claim.holder:
        attached = holder.sandbox.attachments if holder.sandbox else {}
        assert claim.ref.uid in attached, f"{claim.ref} is not in its holder's sandbox"
    assert all(node.pods.get(uid) is pod for uid, pod in claim.pods.items()), "a pod is forgotten"
