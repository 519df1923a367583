"""A background process in the lab."""

import os
import signal
import subprocess
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path

from nicbus_lab.errors import TimedOut
from nicbus_lab.wait import wait_for


class Process(ABC):
    name: str
    pid: int

    @abstractmethod
    def poll(self) -> int | None:
        """The exit status, negative for a signal, or None while it runs."""

    @abstractmethod
    def signal(self, number: int) -> None:
        """Send a signal, unless the process has ended."""

    @abstractmethod
    def output(self) -> str:
        """All that it has written to standard output and standard error."""

    def signal_family(self, number: int) -> None:
        """Signal its descendants too, where they can be found."""
        self.signal(number)

    @property
    def running(self) -> bool:
        return self.poll() is None

    def wait(self, timeout_s: float = 60) -> int:
        wait_for(lambda: not self.running, f"{self.name} to exit", timeout_s=timeout_s)
        return self.poll() or 0

    def wait_output(self, text: str, timeout_s: float = 60) -> str:
        """Wait until the output holds `text`, and return the output."""
        output = wait_for(
            self.output,
            f"{self.name} to write {text!r}",
            until=lambda output: text in output or not self.running,
            timeout_s=timeout_s,
        )
        if text not in output and text not in (output := self.output()):
            raise TimedOut(f"{self.name} exited with {self.poll()} before {text!r}:\n{output}")
        return output

    def freeze(self) -> None:
        self.signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.signal(signal.SIGCONT)

    def kill(self) -> int:
        self.signal(signal.SIGKILL)
        return self.wait()

    def stop(self, grace_s: float = 15) -> int:
        """SIGTERM, then SIGKILL if that is not enough."""
        self.signal(signal.SIGTERM)
        self.thaw()
        try:
            return self.wait(grace_s)
        except TimedOut:
            return self.kill()


class Child(Process):
    """A child of this process. Its `pid` is as seen from here, whatever namespace it is in."""

    def __init__(self, name: str, popen: subprocess.Popen[bytes], log: Path) -> None:
        self.name, self.pid, self.log = name, popen.pid, log
        self._popen = popen

    def poll(self) -> int | None:
        return self._popen.poll()

    def signal(self, number: int) -> None:
        self._popen.send_signal(number)

    def signal_family(self, number: int) -> None:
        for pid in [self.pid, *descendants(self.pid)] if self.running else []:
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def output(self) -> str:
        return self.log.read_text(errors="replace")


def descendants(pid: int) -> list[int]:
    children: dict[int, list[int]] = {}
    for other in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError):
            stat = Path("/proc", other, "stat").read_bytes()
            children.setdefault(int(stat.rpartition(b")")[2].split()[1]), []).append(int(other))
    below = list(children.get(pid, ()))
    for child in below:
        below += children.get(child, ())
    return below
