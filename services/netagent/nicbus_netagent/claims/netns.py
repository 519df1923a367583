"""The network namespace of a claim's sandbox."""

import logging

from nicbus.bus.messages import Code, Obstacle, Refused, Sandbox
from nicbus_netagent.claims.seams import Namespaces, PodNetns
from nicbus_netagent.journal.records import ClaimRecord

log = logging.getLogger(__name__)


def netns_of(record: ClaimRecord) -> PodNetns:
    assert record.sandbox is not None
    return PodNetns(record.sandbox, record.netns_inode)


def is_alive(namespaces: Namespaces, record: ClaimRecord) -> bool:
    """Whether the runtime still keeps the namespace of the claim's sandbox."""
    sandbox = record.sandbox
    return bool(sandbox and namespaces.netns_inode(sandbox.netns) == record.netns_inode)


def find_netns(namespaces: Namespaces, sandbox: Sandbox) -> PodNetns:
    """Raises Refused for a sandbox that has no namespace of its own."""
    inode = namespaces.netns_inode(sandbox.netns)
    if not sandbox.netns or inode == namespaces.host_netns_inode:
        message = "a pod on the host's network can't be given a device: remove hostNetwork"
        if not sandbox.netns:  # containerd 2.3 gives no path for an older containerd's sandbox.
            message += (
                ". If it has none, recreate the pod, as the runtime shows no namespace for it"
            )
        raise Refused(Code.INVALID, message)
    if not inode:
        raise Refused(
            Code.UNAVAILABLE,
            f"the pod's network namespace {sandbox.netns} has gone, or netagent can't see it: "
            "its folder must be mounted with HostToContainer propagation",
            obstacle=Obstacle(netns_missing=True),
        )
    return PodNetns(sandbox, inode)


def pin_running(namespaces: Namespaces, record: ClaimRecord) -> None:
    """Pin a sandbox that has its devices already. If that fails, the pod goes on unpinned."""
    pod = netns_of(record)
    try:
        namespaces.pin(pod)
    except OSError as error:
        log.warning("can't pin the namespace of pod %s: %s", pod.sandbox.pod, error)
