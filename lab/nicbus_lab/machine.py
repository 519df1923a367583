"""A machine: private mount, network, process and host name spaces over this one's files."""

import itertools
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from nicbus_lab import cache, cgroups, syscalls
from nicbus_lab.errors import LabError, TimedOut
from nicbus_lab.keeper import Spec
from nicbus_lab.process import Child
from nicbus_lab.shell import Arg, Env, Result, Shell, words

NAMESPACES = ("--mount", "--net", "--uts", "--ipc", "--cgroup")
JOIN_CGROUPS = 'while [ "$1" != -- ]; do echo 0 >"$1/cgroup.procs"; shift; done; shift; exec "$@"'


def enter_command(init_pid: int, argv: Sequence[str], *more_namespaces: str) -> list[str]:
    """The command that runs `argv` in a machine, in the caller's folder."""
    nsenter = ["nsenter", f"--target={init_pid}", *NAMESPACES, *more_namespaces]
    return [*nsenter, "env", f"--chdir={os.getcwd()}", *argv]


def _visible_folders() -> list[str]:
    folders = [str(cache.root()), os.getcwd(), sys.prefix, sys.base_prefix, *sys.path]
    return sorted({os.path.realpath(folder) for folder in folders if os.path.isdir(folder)})


class Machine(Shell):
    """/run is its own and starts empty. /var/lib and /var/log are its own and outlive a boot."""

    def __init__(self, lab_folder: Path, name: str, *, own_cgroups: bool = False) -> None:
        self.name = name
        self.folder = lab_folder / name
        self.env = cache.environment()
        self.processes: list[Child] = []
        self.pid = 0
        self._own_cgroups = own_cgroups
        self._groups: list[str] = []
        self._keeper: subprocess.Popen[str] | None = None
        self._log_numbers = itertools.count(1)
        (self.folder / "logs").mkdir(parents=True)

    @property
    def is_on(self) -> bool:
        return self._keeper is not None

    def power_on(self) -> None:
        spec = Spec(
            name=self.name,
            lab_folder=str(self.folder.parent),
            disk=str(self.folder),
            cgroups=self._own_cgroups,
            keep=_visible_folders(),
        )
        self._keeper = subprocess.Popen(
            [sys.executable, "-SP", "-m", "nicbus_lab.keeper", json.dumps(spec)],
            env=self.env | {"PYTHONPATH": str(Path(__file__).parents[1])},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        assert self._keeper.stdout
        answer = self._keeper.stdout.readline().strip()
        if not answer.isdigit():
            self.power_off()
            raise LabError(f"this machine does not let the lab make namespaces: {answer}")
        self.pid = int(answer)
        (self.folder / "pid").write_text(answer)
        if self._own_cgroups:
            self._groups = [str(b.path / cgroups.LEAF) for b in cgroups.branches(self._keeper.pid)]

    def power_off(self) -> None:
        """End every process at once, as a power cut does."""
        if not (keeper := self._keeper):
            return
        assert keeper.stdin
        keeper.stdin.close()
        # Process 1 can't finish dying until our children inside have been reaped.
        for process in self.processes:
            process.wait()
        with keeper:
            self._keeper, self.pid = None, 0
        (self.folder / "pid").unlink(missing_ok=True)

    def path(self, path: Arg) -> Path:
        """Where a file of the machine is, as seen from here."""
        inside = Path(str(path))
        # /var/run is an absolute link, which would lead out of the machine.
        if inside.is_relative_to("/var/run"):
            inside = "/run" / inside.relative_to("/var/run")
        if not self.is_on and inside.is_relative_to("/var"):
            return self.folder / inside.relative_to("/")
        return self._proc("root") / inside.relative_to("/")

    def _proc(self, name: str) -> Path:
        if not self.is_on:
            raise LabError(f"{self.name} is off")
        return Path(f"/proc/{self.pid}/{name}")

    def entered(self, netns_path: str = "") -> AbstractContextManager[None]:
        return syscalls.entered(
            self.path(netns_path) if netns_path else self._proc("ns/net"), "net"
        )

    def _command(self, argv: Sequence[Arg], groups: list[str]) -> list[str]:
        joining = ["sh", "-ec", JOIN_CGROUPS, "sh", *groups, "--"] if groups else []
        return [*joining, *enter_command(self.pid, words(argv))]

    def _start(self, argv: list[str], env: Env, stdin: int, output: int) -> subprocess.Popen[bytes]:
        # Not nsenter's --pid: it would fork, and stand between us and the process.
        with syscalls.entered(self._proc("ns/pid"), "pid"):
            return subprocess.Popen(
                argv,
                env={**self.env, **(env or {})},
                stdin=stdin,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def attempt(
        self, *argv: Arg, stdin: str = "", env: Env = None, timeout_s: float = 120
    ) -> Result:
        # Joining takes time. Only with cgroup v2, the one hierarchy, does `runc exec` need it.
        command = self._command(argv, self._groups if len(self._groups) == 1 else [])
        with self._start(command, env, subprocess.PIPE, subprocess.PIPE) as popen:
            try:
                output = popen.communicate(stdin.encode(), timeout_s)
            except subprocess.TimeoutExpired:
                raise TimedOut(f"{words(argv)} took over {timeout_s:g} s on {self.name}") from None
            finally:
                popen.kill()
                popen.wait()
        stdout, stderr = (stream.decode(errors="replace") for stream in output)
        return Result(words(argv), popen.returncode, stdout, stderr)

    def spawn(self, *argv: Arg, name: str = "", env: Env = None) -> Child:
        name = name or os.path.basename(str(argv[0]))
        log = self.folder / "logs" / f"{name}.{next(self._log_numbers)}.log"
        command = self._command(argv, self._groups)
        with log.open("ab") as file:
            child = Child(name, self._start(command, env, subprocess.DEVNULL, file.fileno()), log)
        self.processes.append(child)
        return child
