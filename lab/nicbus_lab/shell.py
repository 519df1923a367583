"""A place where commands run: a machine, one of its network namespaces, or the guest."""

import json
import os
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from nicbus_lab import picture
from nicbus_lab.errors import CommandFailed
from nicbus_lab.process import Process

Arg = str | int | os.PathLike[str]
Env = Mapping[str, str] | None
Result = subprocess.CompletedProcess[str]


def words(argv: Sequence[Arg]) -> list[str]:
    return [str(arg) for arg in argv]


class StartedDriver(Protocol):
    """The nicbus on a machine, as `driver.Driver` runs it."""

    def __getitem__(self, part: str) -> Process: ...

    def revive(self) -> None: ...


class Shell(ABC):
    name: str
    # The nicbus that was last started here.
    driver: StartedDriver | None = None

    @abstractmethod
    def attempt(
        self, *argv: Arg, stdin: str = "", env: Env = None, timeout_s: float = 120
    ) -> Result:
        """Run a command that may fail."""

    @abstractmethod
    def spawn(self, *argv: Arg, name: str = "", env: Env = None) -> Process:
        """Start a command in the background, with a log."""

    @abstractmethod
    def entered(self, netns_path: str = "") -> AbstractContextManager[None]:
        """Put the calling thread in this network namespace. Sockets stay where they were made."""

    def run(self, *argv: Arg, stdin: str = "", env: Env = None, timeout_s: float = 120) -> str:
        """Run a command that must succeed, and return its standard output."""
        done = self.attempt(*argv, stdin=stdin, env=env, timeout_s=timeout_s)
        if done.returncode:
            raise CommandFailed(words(argv), done.returncode, done.stdout + done.stderr)
        return done.stdout

    def sh(self, script: str, *args: Arg) -> str:
        return self.run("sh", "-ec", script, "sh", *args)

    def ip(self, *commands: str) -> None:
        """Run `ip` commands, such as "link set data0 up", in one process."""
        self.run("ip", "-batch", "-", stdin="".join(f"{command}\n" for command in commands))

    def ip_json(self, command: str) -> list[dict[str, Any]]:
        entries = json.loads(self.run("ip", "-json", "-details", *command.split()) or "[]")
        return [entry for entry in entries if entry]

    def links(self) -> dict[str, dict[str, Any]]:
        """What `ip -json -details link` says, by name."""
        return {link["ifname"]: link for link in self.ip_json("link")}

    def addresses(self, link: str) -> list[str]:
        """The link's global addresses, with their prefix lengths."""
        (shown,) = self.ip_json(f"address show dev {link}")
        chosen = (entry for entry in shown["addr_info"] if entry["scope"] == "global")
        return [f"{entry['local']}/{entry['prefixlen']}" for entry in chosen]

    def dump(self, link: str) -> dict[str, Any]:
        """A picture of the link that is equal before and after an exact restore."""
        return picture.take(self.sh, link)

    def can_ping(self, address: str, *options: Arg, timeout_s: int = 5) -> bool:
        """Whether one of the pings sent within the time is answered."""
        ping = ("busybox", "ping", "-c1", "-W1", *options, address)
        return any(self.attempt(*ping).returncode == 0 for _ in range(timeout_s))

    def read(self, path: Arg) -> str:
        return self.run("cat", path)

    def write(self, path: Arg, text: str) -> None:
        self.run("sh", "-c", 'mkdir -p "$(dirname "$1")" && cat >"$1"', "sh", path, stdin=text)

    def add_netns(self, name: str) -> "Netns":
        """Make a namespace under /run/netns, as a runtime does for a pod."""
        self.sh('ip netns add "$1" && ip -netns "$1" link set lo up', name)
        return Netns(self, name)


class Netns(Shell):
    """A named network namespace on a machine. `path` is as that machine sees it."""

    def __init__(self, machine: Shell, name: str) -> None:
        self.machine, self.name, self.path = machine, name, f"/run/netns/{name}"
        self._prefix = ("ip", "netns", "exec", name)

    def attempt(
        self, *argv: Arg, stdin: str = "", env: Env = None, timeout_s: float = 120
    ) -> Result:
        return self.machine.attempt(*self._prefix, *argv, stdin=stdin, env=env, timeout_s=timeout_s)

    def spawn(self, *argv: Arg, name: str = "", env: Env = None) -> Process:
        name = name or os.path.basename(str(argv[0]))
        return self.machine.spawn(*self._prefix, *argv, name=name, env=env)

    def entered(self, netns_path: str = "") -> AbstractContextManager[None]:
        return self.machine.entered(netns_path or self.path)

    def delete(self) -> None:
        self.machine.run("ip", "netns", "delete", self.name)
