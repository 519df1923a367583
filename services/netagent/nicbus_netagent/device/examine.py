"""Recording a device as it is on the host, and checking its config against it. Changes nothing."""

import errno
import time
from collections.abc import Sequence

from msgspec.structs import replace

from nicbus.bus.claim_messages import Allocation
from nicbus.bus.messages import Device
from nicbus.config.faults import Fault
from nicbus.settings.model import Settings
from nicbus_netagent.device import fit, kinds, settings
from nicbus_netagent.device.host import followers, link_snapshot
from nicbus_netagent.device.rdma import rdma_device
from nicbus_netagent.device.settings import vf_settings
from nicbus_netagent.device.steps import step
from nicbus_netagent.journal.records import DeviceRecord, Mode, Snapshot
from nicbus_netagent.kernel import links
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netns import Namespace


def examine(
    host: Namespace,
    claim_uid: str,
    allocation: Allocation,
    device: Device,
    away: Sequence[Snapshot],
    flags: Settings,
) -> tuple[DeviceRecord, list[Fault]]:
    """`away` has the snapshots of the links that are in pods. Raises StepFailed."""
    mode = fit.mode_of(allocation, device)
    with step(f"read device {device.name}"):
        pf = vf_settings.find_pf(host, device, flags.sysfs_root)
        snapshot = take_snapshot(host, device, mode, pf, away)
    mac = fit.mac_for(claim_uid, allocation, mode, snapshot.link)
    mark = fit.mark_for(claim_uid, allocation)
    record = DeviceRecord(allocation, mode, device, snapshot, mac, mark=mark)
    for setting in settings.of(record):
        record = setting.record(host, record)
    if not (faults := list(fit.faults(record, pf))):
        kinds.of(record).check_node(record, flags)
    return record, faults


def take_snapshot(
    host: Namespace,
    device: Device,
    mode: Mode,
    pf: Link | None = None,
    away: Sequence[Snapshot] = (),
) -> Snapshot:
    kind = kinds.of_mode(mode)
    link = links.get(host.route, device.if_index) if device.if_index else None
    if device.if_index and link is None:
        raise OSError(errno.ENODEV, f"its link {device.if_name} has just gone")
    if link is None or kind.shares_host_device:
        snapshot = Snapshot(taken_at=time.time(), link=link)
    else:
        snapshot = link_snapshot.take(host, link, away)
        snapshot = replace(snapshot, followers=followers.read(host, device, link))
    return replace(
        snapshot,
        vf=None if kind.shares_host_device else vf_settings.record(host, device, pf),
        rdma=rdma_device.record(host, device) if kind.has_rdma else None,
    )
