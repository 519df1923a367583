"""`rdma.tos`: the traffic class that rdma_cm gives a port's connections, which configfs sets.

The kernel forgets it when the RDMA device changes its namespace or is made again.
"""

import contextlib
import errno
from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec.structs import replace

from nicbus.config.faults import Fault
from nicbus.config.sections.rdma import SHARED_RDMA_DEVICE
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.kernel import links, mounts, rdma
from nicbus_netagent.kernel.netns import Namespace


def _wanted(record: DeviceRecord) -> int | None:
    settings = record.allocation.config.rdma
    return settings.tos if settings else None


def recorded(host: Namespace, record: DeviceRecord) -> DeviceRecord:
    """With the present class of each port that is the device's alone, if the config sets one."""
    saved, link = record.snapshot.rdma, record.snapshot.link
    if _wanted(record) is None or saved is None or record.mode == "child":
        return record
    with _ports(host, saved.name) as ports:
        own = rdma.ports_of(host, saved.name, link.index if link else 0)
        tos = {port: int((ports / f"{port}/default_roce_tos").read_text()) for port in own}
    return replace(record, snapshot=replace(record.snapshot, rdma=replace(saved, tos=tos)))


def faults(record: DeviceRecord) -> Iterator[Fault]:
    saved, link = record.snapshot.rdma, record.snapshot.link
    if (tos := _wanted(record)) is None:
        return
    if saved is None or (link and link.type != links.ARPHRD_ETHER):
        yield Fault("rdma.tos", tos, "leave it out, as this is no RoCE device")
    elif not saved.tos:
        yield Fault("rdma.tos", tos, SHARED_RDMA_DEVICE)


def apply(host: Namespace, record: DeviceRecord) -> None:
    if (saved := record.snapshot.rdma) and (tos := _wanted(record)) is not None:
        _write(host, saved.name, dict.fromkeys(saved.tos, tos))


def restore(host: Namespace, record: DeviceRecord) -> None:
    if (saved := record.snapshot.rdma) and saved.tos:
        _write(host, saved.name, saved.tos)


def _write(host: Namespace, name: str, by_port: Mapping[int, int]) -> None:
    with _ports(host, name) as ports:
        for port, tos in by_port.items():
            (ports / f"{port}/default_roce_tos").write_text(str(tos))


@contextlib.contextmanager
def _ports(host: Namespace, name: str) -> Iterator[Path]:
    """The folder is only a view: the settings stay when it is removed."""
    with mounts.private(host, "configfs", read_only=False) as root, contextlib.ExitStack() as stack:
        if not (root / "rdma_cm").exists():
            raise OSError(errno.ENODEV, "rdma.tos needs the module rdma_cm: run `modprobe rdma_cm`")
        if not (folder := root / "rdma_cm" / name).exists():
            folder.mkdir()
            stack.callback(folder.rmdir)
        yield folder / "ports"
