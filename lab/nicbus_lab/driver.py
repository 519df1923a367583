"""nicbus on a lab machine: under `nicbus up`, or as five processes that can be hurt singly."""

import http.client
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import closing

from nicbus_lab.errors import LabError
from nicbus_lab.process import Process
from nicbus_lab.shell import Arg, Env, Result, Shell, words
from nicbus_lab.wait import wait_for

NICBUS = (sys.executable, "-P", "-m", "nicbus_cli")
PARTS = ("nats", "netagent", "plugin", "publisher", "events")
BUS_CONFIG = "/run/nicbus/bus/server/nats.conf"
HTTP_PORT = 9177
WIPE = """
findmnt -lno TARGET | grep '^/run/nicbus' | sort -r | xargs -r busybox umount -l
rm -rf /run/nicbus /var/lib/nicbus /run/cdi/* /var/lib/kubelet/plugins_registry/*
rm -rf /var/lib/kubelet/plugins/dra.net/dra-device-metadata
"""


def http_get(machine: Shell, port: int, path: str) -> tuple[int, str]:
    """The status and body of a page on the machine's loopback."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=10)
    with closing(connection):
        with machine.entered():
            connection.connect()
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()


class Driver:
    """`flags` and `env` go to every service. A part is one of PARTS, or "up"."""

    def __init__(
        self, machine: Shell, *flags: Arg, env: Env = None, command: Sequence[Arg] = NICBUS
    ) -> None:
        self.machine, self.command = machine, command
        self.flags = words(flags)
        self.env = dict(env or {})
        self.processes: dict[str, Process] = {}

    def __getitem__(self, part: str) -> Process:
        """The part's latest process."""
        return self.processes[part]

    def _base_flags(self) -> list[str]:
        # The default filter drops veths, and no cloud's metadata address may be probed.
        flags = [f"--hostname-override={self.machine.name}", "--filter="]
        flags.append("--cloud-provider-hint=NONE")
        kubeconfig = getattr(self.machine, "env", {}).get("KUBECONFIG")
        return [*flags, f"--kubeconfig={kubeconfig}"] if kubeconfig else flags

    def start(
        self, *parts: str, flags: Sequence[Arg] = (), env: Env = None, wait: bool = True
    ) -> "Driver":
        """Start those of the parts, by default all five, that are not running.

        `flags` and `env` are for these processes alone. It waits for /healthz if all then run.
        """
        self.machine.driver = self
        for part in parts or PARTS:
            if not self.is_running(part):
                self.processes[part] = self._spawn(part, words(flags), self.env | dict(env or {}))
        if wait and (self.is_running("up") or all(map(self.is_running, PARTS))):
            self.wait_ready()
        return self

    def up(self, wait: bool = True) -> "Driver":
        """Run `nicbus up`, as a user does."""
        return self.start("up", wait=wait)

    def _spawn(self, part: str, flags: list[str], env: Mapping[str, str]) -> Process:
        argv = (*self._base_flags(), *self.flags, *flags)
        if part != "nats":
            return self.machine.spawn(*self.command, part, *argv, name=f"nicbus-{part}", env=env)
        if self.machine.attempt("test", "-e", BUS_CONFIG).returncode:
            self._make_bus_files(env)
        server = self.machine.spawn("nats-server", "-c", BUS_CONFIG, env=env)
        server.wait_output("Server is ready")
        return server

    def _make_bus_files(self, env: Mapping[str, str]) -> None:
        self.machine.run(*self.command, "bus-init", env=env)

    def is_running(self, part: str) -> bool:
        return part in self.processes and self.processes[part].running

    def _chosen(self, parts: tuple[str, ...]) -> list[Process]:
        return [self.processes[part] for part in parts or list(self.processes)[::-1]]

    def stop(self, *parts: str) -> None:
        """SIGTERM the parts, by default all, and wait for them to end."""
        for process in self._chosen(parts):
            process.stop()

    def kill(self, *parts: str) -> None:
        self._signal(parts, signal.SIGKILL)
        for process in self._chosen(parts):
            process.wait()

    def freeze(self, *parts: str) -> None:
        self._signal(parts, signal.SIGSTOP)

    def thaw(self, *parts: str) -> None:
        self._signal(parts, signal.SIGCONT)

    def _signal(self, parts: tuple[str, ...], number: int) -> None:
        for process in self._chosen(parts):
            process.signal_family(number)

    def restart(self, *parts: str, wait: bool = True) -> None:
        """SIGKILL the parts, by default all that were started, and start them again."""
        parts = parts or tuple(self.processes)
        self.kill(*parts)
        self.start(*parts, wait=wait)

    def revive(self) -> None:
        """Undo every kill and freeze, without waiting."""
        self.thaw()
        self.start(*(("up",) if "up" in self.processes else PARTS), wait=False)

    def wipe(self) -> None:
        """Kill it and remove its files, as if it had never been on the machine."""
        self.kill()
        self.machine.sh(WIPE)

    def http_get(self, path: str) -> tuple[int, str]:
        """The status and body of a page on the metrics port."""
        return http_get(self.machine, HTTP_PORT, path)

    def wait_ready(self, timeout_s: float = 90) -> None:
        running = [process for process in self.processes.values() if process.running]

        def health() -> tuple[int, str]:
            return self.http_get("/healthz") if all(p.running for p in running) else (200, "")

        wait_for(health, "nicbus to be ready", until=lambda got: got[0] == 200, timeout_s=timeout_s)
        for process in running:
            if not process.running:
                tail = process.output()[-2000:]
                raise LabError(f"{process.name} exited with {process.poll()}:\n{tail}")

    def cli(self, *args: Arg) -> Result:
        """Run a command such as `nicbus status` beside it."""
        return self.machine.attempt(*self.command, *args, env=self.env)
