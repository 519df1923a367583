"""Giving devices to a pod. After any failure the caller restores them all."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from nicbus.base import context
from nicbus.bus.messages import Code, Refused
from nicbus_netagent.device import kinds, vf_steps
from nicbus_netagent.device.plan import Plan
from nicbus_netagent.device.pod import sandboxed_runtimes
from nicbus_netagent.device.steps import StepFailed
from nicbus_netagent.journal.records import DeviceRecord, PodInterface
from nicbus_netagent.kernel import links
from nicbus_netagent.kernel.netns import Namespace


def choose_interfaces(
    host: Namespace, pod: Namespace, records: Sequence[DeviceRecord], kept: Sequence[PodInterface]
) -> list[PodInterface]:
    """Choose a free name and index for each link. A clash is found before anything moves."""
    in_pod = links.dump(pod.route)
    if needy := next((one for one in records if kinds.of(one).has_link), None):
        sandboxed_runtimes.refuse(pod, in_pod, needy.name)
    in_pod += (link for record in records for link in record.snapshot.followers)
    names = {name for link in in_pod for name in (link.name, *link.alt_names)}
    for record in records:
        if (asked := record.allocation.config.interface.name) in names:
            raise Refused(
                Code.INVALID,
                f'device {record.name}: interface.name is "{asked}", and another interface of '
                "this pod has that name: choose another, such as net1",
            )
        names.update([asked] if asked else [])
    names.update(joined.name for one in records if (joined := one.allocation.config.interface.vrf))
    names.update(bond.name for one in records if (bond := one.allocation.config.interface.bond))
    names.update(one.name for one in kept)
    indexes = {link.index for link in in_pod} | {one.index for one in kept}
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


def attach(
    host: Namespace,
    pod: Namespace,
    records: Sequence[DeviceRecord],
    plans: Sequence[Plan | None],
    sysfs: Path,
) -> list[PodInterface]:
    """Give the pod each record's `interface`, and return them as they were read back."""
    added, interfaces, name = [], [], ""
    try:
        # All links go in before any is set up: a VRF or bond could take another's index.
        for record in records:
            name = record.name
            with vf_steps.retrying_resets(record, host, pod):
                interface = kinds.of(record).add_to_pod(host, pod, record, sysfs)
            added.append(replace(record, interface=interface))
        for record, plan in zip(added, plans, strict=True):
            name = record.name
            with context.about(device=name), vf_steps.retrying_resets(record, host, pod):
                interfaces.append(kinds.of(record).configure(host, pod, record, plan, sysfs))
    except StepFailed as failure:
        raise StepFailed(f"device {name}: {failure}", rdma=failure.rdma) from None
    return interfaces
