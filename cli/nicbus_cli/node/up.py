"""`nicbus up`: the bus and the four services as supervised children, for a node without the pod."""

import fcntl
import logging
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from nicbus.service import log as logs
from nicbus.settings import flags
from nicbus.settings.model import Settings
from nicbus_cli.node.supervisor import Child, Supervisor

log = logging.getLogger(__name__)

# Not from nicbus.bus.subjects, which would load every message into a process that sends none.
SERVICES = ("netagent", "plugin", "publisher", "events")

_NATS_LINE = re.compile(r"(?:\[\d+\] )?(?:[\d/]+ [\d:.]+ )?\[(INF|WRN|ERR|FTL)\] (.*)")
_NATS_LEVELS = {"INF": logging.DEBUG, "WRN": logging.WARNING}


def _nicbus(command: str, argv: list[str]) -> list[str]:
    # -P keeps a folder named nicbus in the working directory from being imported.
    return [sys.executable, "-P", "-m", "nicbus_cli", command, *argv]


def _relay_nats(line: str) -> None:
    """Put the server's log in the services' format. Its banner is for --v=4."""
    match = _NATS_LINE.fullmatch(line)
    level, text = match.groups() if match else ("WRN", line)
    if text.startswith("Plaintext passwords"):
        level = "INF"  # They are random and made for this run, so hashing them would gain nothing.
    log.log(_NATS_LEVELS.get(level, logging.ERROR), "nats-server: %s", text)


def _lock(folder: Path) -> None:
    """Hold `folder` until this process ends. Raises BlockingIOError if another holds it."""
    folder.mkdir(parents=True, exist_ok=True)
    fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)


def _claim_folders(settings: Settings) -> str:
    """Lock the folders for this instance. Returns why that failed, or else nothing."""
    for folder in sorted({settings.run_dir.resolve(), settings.bus_dir.resolve()}):
        try:
            _lock(folder)
        except BlockingIOError:
            return f"another `nicbus up` is already running with {folder}: stop it first"
        except OSError as error:
            return f"can't use {folder}: {error.strerror}; run as root"
    return ""


def _refuse(why: str) -> int:
    print(f"nicbus up: {why}", file=sys.stderr)
    return 1


#: It runs in the foreground as root, and needs `nats-server` 2.10 or later on PATH. It restarts a
#: child that dies, after a pause that doubles from 50 ms to at most 30 s. If it is killed, its
#: children end too. Pods keep their devices.
#: @exit 0: SIGTERM, SIGINT or SIGHUP stopped it. The services and then the bus each get 15 s to
#: end.
#: @exit 1: A child that has never run for 30 s failed three times, as with a bad `--filter`. Or
#: `nats-server` is missing, or another `nicbus up` has the same `--run-dir` or `--bus-dir`.
def main(argv: list[str]) -> int:
    settings = flags.parse("up", argv)
    logs.configure("up", settings.v, settings.log_format)
    if (nats_server := shutil.which("nats-server")) is None:
        return _refuse("nats-server is not on PATH: install version 2.10 or later")
    if why := _claim_folders(settings):
        return _refuse(why)
    # In a child, so that this process never loads the cryptography library.
    if subprocess.run(_nicbus("bus-init", argv), check=False).returncode != 0:
        return 1
    config = settings.bus_dir / "server" / "nats.conf"
    bus = Child("nats-server", [nats_server, "--config", str(config)], relay=_relay_nats)
    services = [Child(name, _nicbus(name, argv)) for name in SERVICES]
    return Supervisor([[bus], services]).run()
