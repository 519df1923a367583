"""A QEMU guest with a stock Debian kernel: RDMA, SR-IOV, VRF, ipvlan and what else hosts lack."""

import itertools
import json
import os
import select
import shlex
import signal
import socket
import sys
import time
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import Any, Self

from nicbus.settings.model import Settings
from nicbus_lab import guest_image, guest_qemu
from nicbus_lab.driver import HTTP_PORT, Driver
from nicbus_lab.errors import LabError, TimedOut
from nicbus_lab.guest_channel import Channel, in_background
from nicbus_lab.lab import Lab
from nicbus_lab.machine import Machine
from nicbus_lab.process import Process
from nicbus_lab.programs import Progress, silent
from nicbus_lab.shell import Arg, Env, Result, Shell, words
from nicbus_lab.wait import wait_for

BOOT_TIMEOUT_S = 240
NICE = -8
# Compiling under emulation is slow, so the host fills the bytecode cache first.
WARM_UP = """
import importlib, pkgutil, sys, nicbus_lab.guest_agent
for package in map(importlib.import_module, sys.argv[1:]):
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
"""
RESET = """
for name in $(ls /sys/class/infiniband 2>/dev/null); do rdma link delete "$name" || true; done
ip -all netns delete
cd /sys/bus/pci/drivers/igb
for pf; do [ ! -e "$pf" ] || { echo 0 >"$pf/sriov_numvfs"; echo "$pf" >unbind; }; done
for name in $(ls /sys/devices/virtual/net); do ip link delete "$name" 2>/dev/null || true; done
for pf; do echo "$pf" >bind; done
for family in -4 -6; do
  ip $family rule flush
  ip $family rule add priority 32766 table main protocol kernel
done
ip rule add priority 32767 table default protocol kernel
"""
# Refused until the kernel has finished with the deleted namespaces.
SHARE_RDMA = "[ ! -d /sys/class/infiniband ] || rdma system set netns shared"


def _favour(pid: int, nice: int) -> None:
    """An emulated machine that must share its core evenly with a cluster runs into timeouts."""
    with suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, pid, nice)
        Path(f"/proc/{pid}/autogroup").write_text(str(nice))  # Where sessions are weighed.


class Replies:
    """The agent's answers to one request."""

    def __init__(self, sock: socket.socket) -> None:
        self._sock, self._buffer = sock, b""

    def is_waiting(self) -> bool:
        return b"\n" in self._buffer or bool(select.select([self._sock], [], [], 0)[0])

    def take(self, timeout_s: float = 60) -> Any:
        self._sock.settimeout(timeout_s)
        while b"\n" not in self._buffer:
            if not (more := self._sock.recv(65536)):
                raise LabError("the guest has stopped")
            self._buffer += more
        line, _, self._buffer = self._buffer.partition(b"\n")
        return json.loads(line)

    def take_last(self, timeout_s: float = 60) -> Any:
        with self._sock:
            return self.take(timeout_s)


class GuestProcess(Process):
    """Its `pid` is the guest's."""

    def __init__(self, guest: "Guest", name: str, replies: Replies, log: Path) -> None:
        self.name, self.pid, self.log = name, replies.take(), log
        self._guest, self._replies = guest, replies
        self._status: int | None = None

    def poll(self) -> int | None:
        if self._status is None and self._replies.is_waiting():
            try:
                self._status = self._replies.take_last()
            except (LabError, OSError):  # The guest has lost its power.
                self._status = -signal.SIGKILL
        return self._status

    def signal(self, number: int) -> None:
        if self.running:
            self._guest.ask(job="kill", pid=self.pid, signal=number).take_last()

    def signal_family(self, number: int) -> None:
        if self.running:
            self._guest.ask(job="kill", pid=-self.pid, signal=number).take_last()

    def output(self) -> str:
        return self.log.read_text(errors="replace")


class Guest(Shell):
    """It sees this machine's files, but what it writes stays in its memory, except in `shared`."""

    name = "guest"
    packages: tuple[str, ...] = (
        "nicbus",
        "nicbus_cli.node",
        "nicbus_netagent",
    )  # Those that will run in it.
    nice = NICE  # QEMU's.

    def __init__(self, progress: Progress = silent, *, kernel: str = "") -> None:
        """`kernel` is a Debian suite."""
        self.processes: list[GuestProcess] = []
        self._serials = itertools.count(1)
        self._stack = ExitStack()
        try:
            self._boot(progress, kernel)
        except BaseException:
            self.close()
            raise

    def _place(self, progress: Progress) -> tuple[Machine, Path, list[str]]:
        """The machine that QEMU runs on, the shared folder, and options for more hardware."""
        lab = self._stack.enter_context(Lab(progress=progress))
        return lab.switch, lab.folder / "shared", []

    def _boot(self, progress: Progress, kernel: str) -> None:
        self._outside, self.shared, hardware = self._place(progress)
        image = guest_image.require(progress, kernel)
        self._write_start_script()
        self.console = self._outside.spawn(
            *guest_qemu.command(image, self.shared), *hardware, env=guest_qemu.environment(image)
        )
        _favour(self.console.pid, self.nice)
        port = self._stack.enter_context(socket.socket(socket.AF_UNIX))
        path = str(self._outside.path(guest_qemu.AGENT_SOCKET))
        for options in ("-P", "-POO"):  # Services run with -OO, which has bytecode of its own.
            self._outside.attempt(sys.executable, options, "-c", WARM_UP, *self.packages)
        wait_for(lambda: port.connect_ex(path) == 0 or not self.console.running, "QEMU to start")
        reader, writer = port.makefile("rb"), port.makefile("wb")
        greeting = b""
        with suppress(OSError):
            port.settimeout(BOOT_TIMEOUT_S)
            greeting = reader.readline()
            port.settimeout(None)
        if greeting != b"ready\n":
            raise LabError(f"the guest did not boot:\n{self.console.output()[-3000:]}")
        self._channel = Channel(reader, writer)
        in_background(self._channel.serve)
        # Deadlines on the bus are wall-clock times, and the emulated clock gives whole seconds.
        self.ask(job="set_clock", now=time.time()).take_last()
        with self._outside.entered():
            for number in (HTTP_PORT, Settings().bus_port):
                self.forward(number, number)

    def _write_start_script(self) -> None:
        kept = ("PATH", "PYTHONPATH", "PYTHONPYCACHEPREFIX", "PYTHONUNBUFFERED")
        env = [f"{name}={value}" for name, value in self._outside.env.items() if name in kept]
        agent = [sys.executable, "-P", "-m", "nicbus_lab.guest_agent"]
        self.shared.mkdir()
        (self.shared / ".path").write_text(str(self.shared))
        # No exec: the shell stays, as process 1, to reap orphans.
        (self.shared / ".start").write_text(
            f"export HOME=/root LANG=C.UTF-8 {shlex.join(env)}\n"
            "busybox mount --make-rshared /; modprobe -a igb igbvf\n"
            f"cd {shlex.quote(os.getcwd())}; {shlex.join(agent)}; exit\n"
        )

    def close(self) -> None:
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def ask(self, **request: object) -> Replies:
        ours, theirs = socket.socketpair()
        self._channel.open(json.dumps(request).encode(), theirs)
        return Replies(ours)

    def attempt(
        self, *argv: Arg, stdin: str = "", env: Env = None, timeout_s: float = 120
    ) -> Result:
        replies = self.ask(
            job="run", argv=words(argv), env=_settings(env), stdin=stdin, timeout_s=timeout_s
        )
        if not (answer := replies.take_last(timeout_s + 30)):
            raise TimedOut(f"{words(argv)} took over {timeout_s:g} s in the guest")
        return Result(words(argv), *answer)

    def spawn(self, *argv: Arg, name: str = "", env: Env = None) -> GuestProcess:
        name = name or os.path.basename(str(argv[0]))
        log = self.shared / f"{name}.{next(self._serials)}.log"
        replies = self.ask(job="spawn", argv=words(argv), env=_settings(env), log=str(log))
        self.processes.append(GuestProcess(self, name, replies, log))
        return self.processes[-1]

    def entered(self, netns_path: str = "") -> AbstractContextManager[None]:
        """Enter a namespace in which loopback's bus and metrics ports lead to the guest's."""
        if netns_path:
            raise LabError("a thread can't enter a namespace of the guest's: run a command there")
        return self._outside.entered()

    def forward(self, guest_port: int, port: int = 0) -> int:
        """Lead a port on the calling thread's loopback to one on the guest's, and return it."""
        listener = socket.create_server(("127.0.0.1", port))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Connections inherit it.
        self.relay(listener, job="connect", port=guest_port)
        return int(listener.getsockname()[1])

    def relay(self, listener: socket.socket, **request: object) -> None:
        """Join each connection to a job of the agent's, until the guest ends."""
        self._stack.enter_context(listener)
        self._stack.callback(listener.shutdown, socket.SHUT_RDWR)  # which ends `accept`

        def serve() -> None:
            with suppress(OSError):
                while True:
                    self._channel.open(json.dumps(request).encode(), listener.accept()[0])

        in_background(serve)

    def copy_out(self, path: Arg) -> Path:
        """A copy of a file or folder of the guest's, such as the bus's credentials."""
        copy = self.shared / f"copy{next(self._serials)}"
        self.run("cp", "-rL", path, copy)
        return copy

    def reset(self) -> None:
        """Back to no process, namespace, virtual link or VF, and to fresh eth0 and eth1."""
        for process in self.processes:
            process.signal_family(signal.SIGKILL)
            process.wait()
        self.processes.clear()
        Driver(self).wipe()
        self.sh(RESET, *guest_qemu.PF_ADDRESSES)
        wait_for(lambda: self.sh(SHARE_RDMA) == "", "RDMA's shared mode")


def _settings(env: Env) -> list[str]:
    return [f"{name}={value}" for name, value in (env or {}).items()]
