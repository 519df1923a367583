"""Giving devices to a pod. After any failure the caller restores them all."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from nicbus.base import context
from nicbus.bus.messages import Code, Refused
from nicbus.settings.model import Settings
from nicbus_netagent.device import kinds, pci_function, settings
from nicbus_netagent.device.plan import Plan
from nicbus_netagent.device.pod import pod_link, sandboxed_runtimes
from nicbus_netagent.device.settings.protocol import PodLink
from nicbus_netagent.device.steps import StepFailed
from nicbus_netagent.journal.records import DeviceRecord, PodInterface
from nicbus_netagent.kernel import links
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netns import Namespace


def choose_interfaces(
    host: Namespace, pod: Namespace, records: Sequence[DeviceRecord], kept: Sequence[PodInterface]
) -> list[PodInterface] | None:
    """Choose a free name and index for each link, so that a clash is found before anything moves.

    None where a snapshot must be taken again: its link has been renamed, or has returned from an
    earlier sandbox under another index.
    """
    for saved in filter(None, (record.snapshot.link for record in records)):
        if (link := links.get(host.route, saved.index)) is None or link.name != saved.name:
            return None
    in_pod = links.dump(pod.route)
    if with_link := next((record for record in records if kinds.of(record).has_link), None):
        sandboxed_runtimes.refuse(pod, in_pod, with_link.name)
    in_pod += (follower for record in records for follower in record.snapshot.followers)
    names = _taken_names(in_pod, records) | {interface.name for interface in kept}
    indexes = {link.index for link in in_pod} | {interface.index for interface in kept}
    chosen = []
    for record in records:
        kind = kinds.of(record)
        if not kind.has_link:
            chosen.append(PodInterface(mac=record.mac))
            continue
        spare_names = itertools.chain([record.link.name], (f"net{n}" for n in itertools.count(1)))
        name = record.allocation.config.interface.name or next(
            name for name in spare_names if name not in names
        )
        index = next(index for index in kind.indexes(host, record) if index not in indexes)
        names.add(name)
        indexes.add(index)
        chosen.append(PodInterface(name, index))
    return chosen


def _taken_names(in_pod: Sequence[Link], records: Sequence[DeviceRecord]) -> set[str]:
    """The names that the pod has, and those that the configs ask for. Refuses a clash."""
    names = {name for link in in_pod for name in (link.name, *link.alt_names)}
    for record in records:
        if (asked := record.allocation.config.interface.name) in names:
            raise Refused(
                Code.INVALID,
                f'device {record.name}: interface.name is "{asked}", and another interface of '
                "this pod has that name: choose another, such as net1",
            )
        if asked:
            names.add(asked)
    for record in records:
        for setting in settings.of(record):
            names.update(setting.extra_link_names(record.allocation))
    return names


def attach(
    host: Namespace,
    pod: Namespace,
    records: Sequence[DeviceRecord],
    plans: Sequence[Plan | None],
    flags: Settings,
    before_up: Callable[[], None],
) -> list[PodInterface]:
    """Give the pod each record's `interface`, and return them as they were read back.

    A device that gives the pod no link has None for its plan.
    """
    # All links go in before any is configured: a link that a setting makes could take their index.
    arrived = []
    for record in records:
        with _working_on(record, host, pod):
            arrived.append(kinds.of(record).add_to_pod(host, pod, record, flags.sysfs_root))
    before_up()
    interfaces, pod_links = [], []
    for record, plan, interface in zip(records, plans, arrived, strict=True):
        record = replace(record, interface=interface)
        with _working_on(record, host, pod):
            if plan:
                pod_links.append(PodLink(pod, record, plan, flags, interface))
                interface = pod_link.configure(pod_links[-1])
            nodes = kinds.of(record).give_device_nodes(host, pod, record, flags.sysfs_root)
            for setting in settings.of(record):
                setting.once_attached(host, record)
        interfaces.append(replace(interface, nodes=nodes))
    pod_link.finish(pod_links)
    return interfaces


@contextlib.contextmanager
def _working_on(record: DeviceRecord, host: Namespace, pod: Namespace) -> Iterator[None]:
    """Name the device in log lines and in a failure, and wait out its resets."""
    try:
        with context.about(device=record.name), pci_function.retrying_resets(record, host, pod):
            yield
    except StepFailed as failure:
        raise StepFailed(f"device {record.name}: {failure}", rdma=failure.rdma) from None
