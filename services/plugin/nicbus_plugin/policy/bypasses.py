"""The ways in which a pod can get round its policy, each with the text of its Event."""

from collections.abc import Iterable, Iterator

from nicbus.bus.claim_messages import Attachment
from nicbus.policy.plan import Plan
from nicbus.policy.pods import PolicyPod

_REMEDY = "Keep it apart with a VF on a VLAN of its own, set by the class's vf.vlan"
_BY_DEVICE_FILE = {
    "/dev/vfio/": "the pod drives {} itself through vfio, so no rule sees its packets",
    "/dev/infiniband/uverbs": "RDMA traffic on {} does not pass the kernel, so no rule sees it",
}


def bypasses(plan: Plan, pod: PolicyPod, attachments: Iterable[Attachment]) -> Iterator[str]:
    bound = {(link.claim_uid, link.request, link.device) for link in plan.links}
    for cause in (*_of_devices(bound, attachments), *(_of_containers(pod) if bound else ())):
        yield f"MultiNetworkPolicy can't bind this pod: {cause}. {_REMEDY}"


def _of_devices(
    bound: set[tuple[str, str, str]], attachments: Iterable[Attachment]
) -> Iterator[str]:
    for attachment in attachments:
        for device in attachment.devices:
            if (attachment.claim.uid, device.request, device.device) in bound:
                for prefix, cause in _BY_DEVICE_FILE.items():
                    if any(node.path.startswith(prefix) for node in device.nodes):
                        yield cause.format(device.device)


def _of_containers(pod: PolicyPod) -> Iterator[str]:
    for container in pod.all_containers:
        if power := container.power_over_rules:
            yield f"container {container.name} {power}, so it can get round the rules"
