"""The one way back: from any half-done state to the snapshot. It is safe to repeat."""

import errno
import logging
import time
from pathlib import Path

from nicbus_netagent.device import rdma_steps, restore_link, vf_steps
from nicbus_netagent.device.steps import StepFailed, Steps, step
from nicbus_netagent.kernel import links, qdiscs
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.records import DeviceRecord

log = logging.getLogger(__name__)

# A link comes home under its old index or, where another link has taken that, this far above it.
_SPARE_INDEX_OFFSET = 2**28
_HARDWARE_WAIT_S = 1.0


def restore(host: Namespace, pod: Namespace | None, record: DeviceRecord, sysfs: Path) -> None:
    """Raises StepFailed. A device that no longer exists has nothing to restore."""
    if record.mode == "child":
        with step("delete its child interface"):
            if pod and (child := find_in_pod(pod, record)):
                links.delete(pod.route, child.index)
        return
    steps = Steps()
    if pod:
        with steps("take its RDMA device from the pod", rdma=True):
            rdma_steps.take_from_pod(host, pod, record)
    with steps("put back its VF settings"):
        if record.snapshot.vf and pod and (link := find_in_pod(pod, record)):
            vf_steps.silence(pod, link, record)
        vf_steps.restore(host, record, sysfs)
    with steps("give it back to its driver"):
        vf_steps.restore_driver(record, sysfs)
    if record.snapshot.link:
        with steps("bring it back to the node"):
            if link := _bring_to_host(host, pod, record, sysfs):
                restore_link.make_as_it_was(host, link, record, steps)
            else:
                log.warning("%s no longer exists, so there is nothing to restore", record.link.name)
    steps.raise_failures()
    qdiscs.release_programs(record.name)


def _is_like(link: Link, saved: Link) -> bool:
    """By what no move and no workload can change. A VF's permanent MAC can, in a VM too."""
    if (link.kind, link.type, link.bus_address) != (saved.kind, saved.type, saved.bus_address):
        return False
    return bool(saved.bus_address) or link.permanent_mac == saved.permanent_mac


def find_in_pod(pod: Namespace, record: DeviceRecord) -> Link | None:
    if not record.interface or not record.interface.index:
        return None
    if (link := links.get(pod.route, record.interface.index)) is None:
        return None
    if record.mode == "child":
        return link if link.kind in ("macvlan", "ipvlan") else None
    return link if _is_like(link, record.link) else None


def _bring_to_host(
    host: Namespace, pod: Namespace | None, record: DeviceRecord, sysfs: Path
) -> Link | None:
    if pod and (link := find_in_pod(pod, record)):
        return links.get(host.route, _move_home(host, pod, link, record))
    # With its namespace gone or its driver rebound, hardware turns up by itself, but not at once.
    deadline = time.monotonic() + _HARDWARE_WAIT_S
    while (link := find_on_host(host, record)) is None and vf_steps.has_function(record, sysfs):
        if _is_replaced(host, record.link):
            break
        if time.monotonic() > deadline:
            raise OSError(
                errno.ENODEV,
                f"function {record.device.pci_address} has no link here: bind it to its driver, "
                "or end the process that keeps its link in another namespace",
            )
        time.sleep(0.02)
    return link


def _is_replaced(host: Namespace, saved: Link) -> bool:
    """Another card in its slot gets its name, which the card's other ports do not."""
    link = links.get(host.route, saved.name)
    return bool(link and saved.bus_address and link.bus_address == saved.bus_address)


def _move_home(host: Namespace, pod: Namespace, link: Link, record: DeviceRecord) -> int:
    saved = record.link
    if links.get(host.route, saved.name):
        links.set_up(pod.route, link.index, False)  # It waits in the pin, off the wire.
        raise StepFailed(f"another link on the node has its name, {saved.name}: rename that one")
    links.set_alt_names(pod.route, link, tuple(set(link.alt_names) & set(saved.alt_names)))
    index = saved.index + _SPARE_INDEX_OFFSET * bool(links.get(host.route, saved.index))
    links.move(pod.route, link.index, host.fd, name=saved.name, new_index=index)
    return index


def find_on_host(host: Namespace, record: DeviceRecord) -> Link | None:
    """Once it has been away, its old index may be another link's, such as a CNI plugin's veth."""
    saved = record.link
    for index in (saved.index, saved.index + _SPARE_INDEX_OFFSET):
        link = links.get(host.route, index)
        # A virtual link has no mark of its own, and its index alone may have gone to another.
        if link and _is_like(link, saved) and (link.name == saved.name or link.mac == saved.mac):
            return link
    if not (saved.bus_address or saved.permanent_mac):
        return None
    # One function can have a link for each of its ports.
    alike = [link for link in links.dump(host.route) if _is_like(link, saved)]
    if len(alike) > 1 or record.device.vf_index is None:
        alike = [link for link in alike if link.permanent_mac == saved.permanent_mac]
    return alike[0] if len(alike) == 1 else None
