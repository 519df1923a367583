"""A lab: one switch, the hosts on it, and a folder for their disks and logs."""

import itertools
import os
import re
import shutil
import sys
from pathlib import Path
from typing import Self, TypeVar

from nicbus_lab import cache, programs
from nicbus_lab.errors import LabError
from nicbus_lab.folder import Hold, remove_if_unheld
from nicbus_lab.machine import Machine
from nicbus_lab.network import Host, Switch
from nicbus_lab.programs import Progress, silent

H = TypeVar("H", bound=Host)
_serials = itertools.count(1)


def folder_of(name: str) -> Path:
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,39}", name):
        raise LabError(f"a lab's name is up to 40 of a-z, 0-9 and '-', not {name!r}")
    return cache.root() / "run" / name


def check_machine() -> None:
    if sys.platform != "linux":
        raise LabError("the lab needs Linux")
    if os.geteuid():
        raise LabError("the lab needs root, to make namespaces: run it with sudo")
    if not shutil.which("nsenter", path=cache.host_path()):
        raise LabError("the lab needs nsenter, from util-linux")


def take_folder(name: str) -> Hold:
    """A new, empty folder for the lab of that name, or of a unique name."""
    name = name or f"pid{os.getpid()}-{next(_serials)}"
    folder = folder_of(name)
    with cache.locked("run"):
        for other in folder.parent.glob("*"):
            remove_if_unheld(other)
        if folder.exists():
            raise LabError(f"the lab {name} is already up: `nicbus lab down --name {name}` ends it")
        folder.mkdir(parents=True)
        return Hold(folder)


class Lab:
    """Everything in it ends with `close`, or with this process, however that ends."""

    def __init__(self, name: str = "", progress: Progress = silent) -> None:
        check_machine()
        programs.require(programs.HOST, progress)
        self._hold: Hold | None = take_folder(name)
        self.folder = self._hold.path
        self.hosts: list[Host] = []
        self.env: dict[str, str] = {}
        self.switch = Switch(self.folder)
        try:
            self.switch.power_on()
        except BaseException:
            self.close()
            raise

    @property
    def machines(self) -> list[Machine]:
        return [*self.hosts, self.switch]

    def free_number(self, first: int = 11) -> int:
        """The last part of an uplink address that no host has."""
        taken = {int(host.address.rpartition(".")[2]) for host in self.hosts}
        return next(number for number in itertools.count(first) if number not in taken)

    def add_host(self, name: str = "", *, own_cgroups: bool = False) -> Host:
        """Start a bare node. A container runtime on it needs `own_cgroups`."""
        number = self.free_number()
        name = name or f"node{number - 10}"
        return self.add(Host(self.switch, name, number, own_cgroups=own_cgroups))

    def add(self, host: H) -> H:
        self.hosts.append(host)
        host.env |= self.env
        host.power_on()
        return host

    def remove(self, host: Host) -> None:
        host.power_off()
        self.hosts.remove(host)
        shutil.rmtree(host.folder)

    def close(self) -> None:
        for machine in self.machines:
            machine.power_off()
        if hold := self._hold:
            self._hold = None
            hold.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
