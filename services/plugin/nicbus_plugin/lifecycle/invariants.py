"""What is true of the state between any two steps. The simulator checks it."""

from collections.abc import Iterable

from nicbus_plugin.lifecycle.state import (
    ClaimPhase,
    LocalClaim,
    Node,
    PodPhase,
    PodState,
    SandboxPhase,
)


def check(node: Node, only: Iterable[PodState | LocalClaim] | None = None) -> None:
    """Raises AssertionError. `only` narrows it to those that a step has touched."""
    for owner in (*node.pods.values(), *node.claims.values()) if only is None else only:
        if isinstance(owner, PodState) and node.pods.get(owner.ref.uid) is owner:
            _check_pod(node, owner)
        elif isinstance(owner, LocalClaim) and node.claims.get(owner.ref.uid) is owner:
            _check_claim(node, owner)
    for uid, sandbox in node.attaching.items():
        assert node.pods[uid].live_sandbox is sandbox, f"sandbox {sandbox.ref.id} has ended"


def _check_pod(node: Node, pod: PodState) -> None:
    for need in pod.to_attach if pod.phase is not PodPhase.ENDED else ():
        assert pod.ref.uid in node.claims[need.claim.uid].pods, f"{need.claim} lacks {pod.ref}"
    if sandbox := pod.sandbox:
        for uid in sandbox.attachments:
            assert node.claims[uid].holder is pod, f"claim {uid} has two holders"
        assert sandbox.phase is not SandboxPhase.ADMITTING or sandbox.call, "nobody is admitted"
        if sandbox.phase is SandboxPhase.READY:
            devices = [d for one in sandbox.attachments.values() for d in one.devices]
            assert all(need.claim.uid in sandbox.attachments for need in pod.to_attach), pod.ref
            assert not any(device.missing for device in devices), f"{pod.ref} lacks a device"


def _check_claim(node: Node, claim: LocalClaim) -> None:
    is_preparing = claim.phase is ClaimPhase.PREPARING
    assert bool(claim.allocations) == is_preparing, f"{claim.ref} keeps addresses of an old attempt"
    if holder := claim.holder:
        attached = holder.sandbox.attachments if holder.sandbox else {}
        assert claim.ref.uid in attached, f"{claim.ref} is not in its holder's sandbox"
    assert all(node.pods.get(uid) is pod for uid, pod in claim.pods.items()), "a pod is forgotten"
