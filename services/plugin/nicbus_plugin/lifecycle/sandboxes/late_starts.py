"""The Events for containers that ran, or may have run, without their devices.

`state.unwatched` keeps the evidence.
"""

# No Event comes for a pod that ended before the plugin could read its claims, nor for one whose
# attach was under way when the plugin stopped with /run full. Until CDI has been seen off, none
# comes if the containers that list the claim have exited by the time that the plugin is back.

from collections.abc import Iterable

from nicbus.base.reasons import Reason
from nicbus_plugin.lifecycle import effects, start_guards
from nicbus_plugin.lifecycle.inputs import ListedContainer
from nicbus_plugin.lifecycle.state import unwatched
from nicbus_plugin.lifecycle.state.node import Node
from nicbus_plugin.lifecycle.state.records import PodRecord, SandboxRecord

_LIST_THE_CLAIM = "To prevent this, list the claim under each container's resources.claims"
# The kubelet soon removes a pod's dead sandboxes, so only the latest can be listed again.
_MOST_ACCOUNTED = 64


def on_all_attached(node: Node, pod: PodRecord, sandbox: SandboxRecord) -> None:
    """The sandbox has all its claims, so the question of a late start can be closed."""
    match sandbox.oversight:
        case unwatched.Watched():
            return
        case unwatched.Exposed() if node.runtime_error or not sandbox.has_had_container:
            return  # A container that the plugin has not heard of may be ahead of the attach.
        case unwatched.AttachedLate(evidence):
            is_doubtful = _is_doubtful(pod, evidence)
            if is_doubtful and pod.is_unknown:
                return  # The answer depends on whether the pod lists its claims.
            if not (is_doubtful and start_guards.is_held_back(node, pod)):
                _emit_late_start(node, pod, sandbox, evidence)
    sandbox.oversight = unwatched.Watched()


def _is_doubtful(pod: PodRecord, evidence: unwatched.Evidence) -> bool:
    if isinstance(evidence, unwatched.UnmarkedAfterAttach):
        # Behind a start guard it is usual for a container to list no claim, and so have no edits.
        return not any(start_guards.lists_a_claim(pod, name) for name in evidence.container_names)
    return isinstance(evidence, unwatched.NothingSeen)


def _emit_late_start(
    node: Node, pod: PodRecord, sandbox: SandboxRecord, evidence: unwatched.Evidence
) -> None:
    moved_in = (attached for attached in sandbox.attachments.values() if not attached.adopted)
    if names := ", ".join(device.device for attached in moved_in for device in attached.devices):
        verb = "started" if isinstance(evidence, unwatched.BareBeforeAttach) else "may have started"
        message = (
            f"the pod's containers {verb} without {names} while nicbus was away. It is attached "
            "now; restart the pod if it needs RDMA or VFIO device files, or looks for interfaces "
            f"only at its start. {_LIST_THE_CLAIM}"
        )
        node.emit(effects.EmitEvent("Pod", pod.ref, Reason.ATTACHED_LATE, message))


def report_lacking_files(
    node: Node, pod: PodRecord, sandbox: SandboxRecord, containers: Iterable[ListedContainer]
) -> None:
    paths = {file.path for device in sandbox.devices for file in device.nodes}
    for container in containers:
        if container.is_running and (lacking := paths - container.device_paths):
            message = (
                f"container {container.name} started without {', '.join(sorted(lacking))} while "
                "nicbus was away, and can't be given files as it runs: restart it. "
                f"{_LIST_THE_CLAIM}"
            )
            node.emit(effects.EmitEvent("Pod", pod.ref, Reason.ATTACHED_LATE, message))


def on_sandbox_ended(pod: PodRecord, sandbox: SandboxRecord) -> None:
    if unwatched.evidence_in(sandbox.oversight) is None:
        account_for(pod, sandbox.ref.id)
    elif sandbox.ref.id not in pod.accounted_ids:
        pod.missed.append(sandbox.ref)


def account_for(pod: PodRecord, sandbox_id: str) -> None:
    """No Event is owed for this sandbox, even if the runtime lists it again."""
    if sandbox_id not in pod.accounted_ids:
        pod.accounted_ids = (*pod.accounted_ids, sandbox_id)[-_MOST_ACCOUNTED:]


def report_missed(node: Node, pod: PodRecord) -> None:
    """Report the sandboxes that ended unwatched, once the pod's needs are known."""
    if not pod.missed or not pod.is_read or pod.is_unknown:
        return
    names = ", ".join(grant.device for need in pod.to_attach for grant in need.to_attach)
    if names and pod.manifest and not start_guards.is_held_back(node, pod):
        message = (
            f"the pod's containers may have run without {names} while nicbus was away, in a "
            f"sandbox that has ended since. If the pod failed, run it again. {_LIST_THE_CLAIM}"
        )
        node.emit(effects.EmitEvent("Pod", pod.ref, Reason.ATTACHED_LATE, message))
    while pod.missed:
        account_for(pod, pod.missed.pop().id)
