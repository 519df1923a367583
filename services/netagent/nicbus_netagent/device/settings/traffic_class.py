"""`rdma.tos`: the traffic class that rdma_cm gives a port's connections. It is set in configfs.

The kernel forgets the class when the RDMA device changes its namespace or is made again.
"""

import contextlib
import errno
from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec.structs import replace

from nicbus.bus.claim_messages import Allocation
from nicbus.config.faults import Fault
from nicbus.config.sections.rdma import SHARED_RDMA_DEVICE
from nicbus_netagent.device.outcome import Outcome, Restored
from nicbus_netagent.device.settings.protocol import Setting
from nicbus_netagent.device.steps import step
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.kernel import links, mounts, rdma
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netns import Namespace


class TrafficClass(Setting):
    needs_link = False

    def is_used(self, allocation: Allocation) -> bool:
        return _wanted(allocation) is not None

    def record(self, host: Namespace, record: DeviceRecord) -> DeviceRecord:
        """Add the present class of each port that only this device uses."""
        saved, link = record.snapshot.rdma, record.snapshot.link
        if saved is None or record.mode == "child":
            return record
        reading = step(f"read the traffic class of device {record.name}")
        with reading, _ports_folder(host, saved.name) as folder:
            ports = rdma.ports_of(host, saved.name, link.index if link else 0)
            tos = {port: int((folder / f"{port}/default_roce_tos").read_text()) for port in ports}
        return replace(record, snapshot=replace(record.snapshot, rdma=replace(saved, tos=tos)))

    def faults(self, record: DeviceRecord, pf: Link | None) -> Iterator[Fault]:
        saved, link, tos = record.snapshot.rdma, record.snapshot.link, _wanted(record.allocation)
        if saved is None or (link and link.type != links.ARPHRD_ETHER):
            yield Fault("rdma.tos", tos, "leave it out, as this is no RoCE device")
        elif not saved.tos:
            yield Fault("rdma.tos", tos, SHARED_RDMA_DEVICE)

    def once_attached(self, host: Namespace, record: DeviceRecord) -> None:
        if (saved := record.snapshot.rdma) and (tos := _wanted(record.allocation)) is not None:
            with step(f"set the traffic class of RDMA device {saved.name}", rdma=True):
                _write(host, saved.name, dict.fromkeys(saved.tos, tos))

    def undo(
        self, host: Namespace, pod: Namespace | None, record: DeviceRecord, restored: Restored
    ) -> None:
        saved = record.snapshot.rdma
        if saved and saved.tos and restored.outcome is not Outcome.LOST:
            with step(f"put back the traffic class of RDMA device {saved.name}", rdma=True):
                _write(host, saved.name, saved.tos)


def _wanted(allocation: Allocation) -> int | None:
    return allocation.config.rdma.tos if allocation.config.rdma else None


def _write(host: Namespace, device_name: str, tos_by_port: Mapping[int, int]) -> None:
    with _ports_folder(host, device_name) as folder:
        for port, tos in tos_by_port.items():
            (folder / f"{port}/default_roce_tos").write_text(str(tos))


@contextlib.contextmanager
def _ports_folder(host: Namespace, device_name: str) -> Iterator[Path]:
    """The folder is only a view: the settings stay when it is removed."""
    with mounts.private(host, "configfs", read_only=False) as root, contextlib.ExitStack() as stack:
        if not (root / "rdma_cm").exists():
            raise OSError(errno.ENODEV, "rdma.tos needs the module rdma_cm: run `modprobe rdma_cm`")
        if not (folder := root / "rdma_cm" / device_name).exists():
            folder.mkdir()
            stack.callback(folder.rmdir)
        yield folder / "ports"
