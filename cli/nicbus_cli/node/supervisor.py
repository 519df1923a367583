"""Keeps child processes running. It has no event loop and no threads, so that it stays small."""

import ctypes
import logging
import os
import select
import signal
import subprocess
import time
from collections.abc import Callable, Sequence

from nicbus.base.backoff import Backoff

log = logging.getLogger(__name__)

STEADY_S = 30.0  # A child that ran this long did start.
FALSE_STARTS = 3
STOP_GRACE_S = 15.0
FIRST_PAUSE_S = 0.05
MAX_PAUSE_S = 30.0
MAX_PAUSE_AFTER_KILL_S = 2.0

_PR_SET_PDEATHSIG = 1
_USAGE_ERROR = 2
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def _describe_exit(status: int) -> str:
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"


class Child:
    """One program. With `relay`, each line that it writes to standard error is handed over."""

    def __init__(
        self, name: str, command: Sequence[str], relay: Callable[[str], None] | None = None
    ) -> None:
        self.name = name
        self.process: subprocess.Popen[bytes] | None = None
        self.due_at = 0.0
        self._command, self._relay = command, relay
        self._started_at = 0.0
        self._exits = 0  # Since it last ran steadily.
        self._false_starts = 0
        self._has_worked = False
        self._unfinished_line = b""
        # One pipe serves every run of the child, so it never ends and no last line is lost.
        self.output: int | None = None
        self._output_end: int | None = None
        if relay:
            self.output, self._output_end = os.pipe()

    def start(self) -> None:
        parent, prctl = os.getpid(), ctypes.CDLL(None).prctl

        def die_with_parent() -> None:
            prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            if os.getppid() != parent:
                os._exit(1)

        self._started_at = time.monotonic()
        self.process = subprocess.Popen(
            self._command,
            stdin=subprocess.DEVNULL,
            stderr=self._output_end,
            preexec_fn=die_with_parent,
        )
        log.info("started %s, pid %d", self.name, self.process.pid)

    def relay_output(self) -> None:
        if self.output is not None and self._relay is not None:
            data = self._unfinished_line + os.read(self.output, 2**16)
            *lines, self._unfinished_line = data.split(b"\n")
            for line in lines:
                self._relay(line.decode(errors="replace"))

    def plan_restart(self, status: int) -> bool:
        """False if the child has never worked and never will, as with a bad flag or a held port."""
        now, killed = time.monotonic(), status <= 0
        if steady := now - self._started_at >= STEADY_S:
            self._exits = 0
        self._has_worked |= steady or killed
        self._false_starts += FALSE_STARTS if status == _USAGE_ERROR else 1
        if not self._has_worked and self._false_starts >= FALSE_STARTS:
            log.error("%s can't start: it %s; see above", self.name, _describe_exit(status))
            return False
        self._exits += 1
        limit_s = MAX_PAUSE_AFTER_KILL_S if killed else MAX_PAUSE_S
        pause_s = Backoff(FIRST_PAUSE_S, limit_s).pause_s(self._exits)
        log.warning("%s %s: restarting it in %.2f s", self.name, _describe_exit(status), pause_s)
        self.process, self.due_at = None, now + pause_s
        return True


class Supervisor:
    """Starts the tiers in order and stops them in reverse. Children share its process group."""

    def __init__(self, tiers: Sequence[Sequence[Child]]) -> None:
        self._tiers = tiers
        self._children = [child for tier in tiers for child in tier]
        self._stopping = False
        self._wakeup, wakeup_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup_end, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in _STOP_SIGNALS:
            # nohup asks that a hangup be ignored.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._request_stop)

    def _request_stop(self, *_: object) -> None:
        if self._stopping:  # A second signal tells the services not to finish their work.
            for child in self._tiers[-1]:
                if child.process is not None:
                    child.process.terminate()
        self._stopping = True

    def run(self) -> int:
        try:
            while not self._stopping:
                if not all(self._tend(child) for child in self._children):
                    return 1
                due = [child.due_at for child in self._children if child.process is None]
                self._wait(min(due, default=None))
            return 0
        finally:
            log.info("stopping")
            for tier in reversed(self._tiers):
                self._stop(tier)

    def _tend(self, child: Child) -> bool:
        """Start or restart the child if that is due. False if it can't be made to run."""
        if child.process is not None:
            if (status := child.process.poll()) is None:
                return True
            self._wait(until=0, wake=False)  # Relay its last lines before its exit is logged.
            return self._stopping or child.plan_restart(status)
        if child.due_at <= time.monotonic():
            try:
                child.start()
            except OSError as error:
                log.error("can't run %s: %s", child.name, error)
                return child.plan_restart(1)
        return True

    def _wait(self, until: float | None, *, wake: bool = True) -> None:
        """Sleep until a signal, a child's output or the given time."""
        outputs = {child.output: child for child in self._children if child.output is not None}
        timeout_s = None if until is None else max(0.0, until - time.monotonic())
        watched = [*outputs, self._wakeup] if wake else [*outputs]
        for fd in select.select(watched, [], [], timeout_s)[0]:
            if fd == self._wakeup:
                os.read(fd, 4096)
            else:
                outputs[fd].relay_output()

    def _stop(self, tier: Sequence[Child]) -> None:
        running = {child.name: child.process for child in tier if child.process is not None}
        for process in running.values():
            process.terminate()
            process.send_signal(signal.SIGCONT)  # A frozen child can't act on SIGTERM.
        deadline = time.monotonic() + STOP_GRACE_S
        while time.monotonic() < deadline and any(p.poll() is None for p in running.values()):
            self._wait(deadline)
        for name, process in running.items():
            if process.poll() is None:
                log.warning("%s did not stop in %g s: killing it", name, STOP_GRACE_S)
                process.kill()
                process.wait()
