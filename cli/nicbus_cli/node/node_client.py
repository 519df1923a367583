"""What `tap`, `status` and `devices` share: their flags, a short visit to the bus, safe output."""

import argparse
import asyncio
import contextlib
import io
import logging
import os
import sys
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from nicbus.base.tasks import wait_until_set
from nicbus.base.text import escape
from nicbus.bus import credentials
from nicbus.bus.client import Bus
from nicbus.settings import flags
from nicbus.settings.model import Settings

#: @topic Looking at a node
#: `status`, `devices` and `tap` show what nicbus is doing on one node. Run them in nicbus's pod
#: there, as in `kubectl -n kube-system exec POD -- nicbus status`. Add `-c plugin` if netagent's
#: container is down. Beside `nicbus up`, run them as root. They can listen to the bus and ask for
#: status, but they can't command a service.

USER = "tap"
TIMEOUT_S = 3.0

GREEN, RED, YELLOW, CYAN, DIM = "32", "31", "33", "36", "2"
_STATE_COLOURS = {"ok": GREEN, "yes": GREEN, "warning": YELLOW, "failing": RED, "down": RED}


def make_parser(command: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"nicbus {command}",
        description=description,
        epilog="It also takes the services' flags, of which --bus-dir and --run-dir matter here.",
        allow_abbrev=False,
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    return parser


def parse(parser: argparse.ArgumentParser, argv: list[str]) -> tuple[argparse.Namespace, Settings]:
    options, rest = parser.parse_known_args(argv)
    logging.disable()  # These commands say in their own words that the bus is away.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    return options, flags.parse(parser.prog.split()[-1], rest)


def explain_unreachable(bus_dir: Path, trouble: str) -> str:
    """Why the bus can't be reached, with what to do."""
    path = bus_dir / USER / credentials.FILE_NAME
    try:
        path.read_bytes()
    except FileNotFoundError:
        return f"there is no {path}: is nicbus running here, and is --bus-dir right?"
    except OSError as error:
        return f"can't read {path}: {error.strerror}; run as root"
    return trouble or "it does not answer"


@contextlib.asynccontextmanager
async def visit(bus_dir: Path) -> AsyncIterator[Bus]:
    """The bus after one try at connecting. If that failed, `last_error` says why."""
    bus = Bus(bus_dir, USER)
    tried = asyncio.Event()
    bus.last_error, bus.on_error = "", tried.set
    bus.on_connect(tried.set)
    session = asyncio.create_task(bus.run())
    try:
        await wait_until_set(tried, TIMEOUT_S)
        if not bus.connected.is_set():
            session.cancel()
            bus.last_error = explain_unreachable(bus_dir, bus.last_error)
        yield bus
    finally:
        session.cancel()
        await asyncio.wait([session], timeout=1)


#: @variable NO_COLOR: Turns off the colours of `status`, `devices` and `tap`, which are used only
#: on a terminal.
#: @variable TERM: `dumb` has the same effect as `NO_COLOR`.
def wants_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.getenv("TERM") != "dumb"


def paint(text: str, colour: str | None) -> str:
    return f"\x1b[{colour}m{text}\x1b[0m" if colour and wants_colour() else text


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]], state_column: int) -> None:
    table = [[escape(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        cells[state_column] = paint(cells[state_column], _STATE_COLOURS.get(row[state_column]))
        print("  ".join(cells).rstrip())
