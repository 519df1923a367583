"""`nicbus tap`: follow the traffic on the bus. It listens, and asks for nothing but status."""

import argparse
import asyncio
import contextlib
import itertools
import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

import msgspec
from nats.aio.msg import Msg

from nicbus.base.text import escape
from nicbus.bus import claim_subjects, subjects
from nicbus.bus.client import CONNECT_ERRORS, Liveness, connect
from nicbus.bus.messages import AskStatus, Refused
from nicbus_cli.node import node_client, traffic_lines
from nicbus_cli.node.traffic import Filter, Record, Traffic

MAX_UNWRITTEN_BYTES = 16 * 2**20
RETRY_S = 0.1


@dataclass
class Arrival(Msg):
    """A message with its order and time, which nats-py loses as it queues each subscription."""

    serial: int = field(default_factory=itertools.count().__next__)
    at: float = field(default_factory=time.time)


def _say(text: str) -> None:
    print(f"nicbus tap: {escape(text)}", file=sys.stderr, flush=True)


class Output:
    """Writes from a thread, and drops lines rather than let a slow reader hold up the bus."""

    def __init__(self) -> None:
        self._lines: queue.SimpleQueue[bytes | int] = queue.SimpleQueue()
        self._queued_bytes = self._written_bytes = self._dropped = 0
        threading.Thread(target=self._drain, daemon=True).start()

    def write(self, line: str) -> None:
        if self._queued_bytes - self._written_bytes > MAX_UNWRITTEN_BYTES:
            self._dropped += 1
            return
        if self._dropped:
            self._lines.put(self._dropped)
            self._dropped = 0
        data = f"{line}\n".encode(errors="backslashreplace")
        self._queued_bytes += len(data)
        self._lines.put(data)

    def _drain(self) -> None:
        with open(sys.stdout.fileno(), "wb", closefd=False) as out:
            while True:
                if isinstance(data := self._lines.get(), int):
                    _say(f"{data} lines were dropped: the output was not being read")
                    continue
                try:
                    out.write(data)
                    out.flush()
                except OSError as error:
                    if not isinstance(error, BrokenPipeError):
                        _say(f"can't write: {error.strerror}")
                    os._exit(128 + signal.SIGPIPE if isinstance(error, BrokenPipeError) else 1)
                self._written_bytes += len(data)


class Tap:
    def __init__(self, bus_dir: Path, wanted: Filter, show: Callable[[Record], None]) -> None:
        self._bus_dir, self._wanted, self._show = bus_dir, wanted, show
        self._traffic = Traffic(wanted)
        self._arrivals: list[Arrival] = []
        self._timer: asyncio.TimerHandle | None = None

    async def _receive(self, message: Msg) -> None:
        assert isinstance(message, Arrival)
        if not self._arrivals:
            asyncio.get_running_loop().call_soon(self._digest)
        self._arrivals.append(message)

    def _digest(self) -> None:
        arrivals, self._arrivals = sorted(self._arrivals, key=lambda message: message.serial), []
        for message in arrivals:
            for record in self._traffic.see(
                message.at, message.subject, message.reply, message.headers or {}, message.data
            ):
                self._show(record)
        for record in self._traffic.expire(time.time()):
            self._show(record)
        if self._timer:
            self._timer.cancel()
        if (deadline := self._traffic.next_deadline) is not None:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(deadline - time.time(), self._digest)

    async def _catch_up(self) -> None:
        """Learn what a filter needs of the claims that were there before the tap was."""
        if self._wanted.pod or self._wanted.claim or self._wanted.device:
            async with node_client.visit(self._bus_dir) as bus:
                with contextlib.suppress(Refused):
                    status = await bus.request(
                        claim_subjects.detailed_status("netagent"), AskStatus(devices=True), 1
                    )
                    self._traffic.learn(msgspec.json.decode(msgspec.json.encode(status)))

    async def _listen(self) -> None:
        """Returns when the connection is lost. Raises one of CONNECT_ERRORS if there is none."""
        liveness = Liveness()
        async with asyncio.timeout(node_client.TIMEOUT_S):
            client = await connect(self._bus_dir, node_client.USER, closed_cb=liveness.closed)
        try:
            client.msg_class = Arrival
            await self._catch_up()
            for subject in ("nicbus.>", f"{subjects.INBOX}.>"):
                await client.subscribe(subject, cb=self._receive)
            await client.flush()
            _say("listening")
            await liveness.wait_until_lost(client)
        finally:
            with contextlib.suppress(Exception):
                await asyncio.wait_for(client.close(), 1)

    async def run(self) -> NoReturn:
        """Raises ConnectionError if the bus is not there at first. Later it is waited for."""
        give_up_at = time.monotonic() + node_client.TIMEOUT_S
        while True:
            try:
                await self._listen()
                _say("the bus has gone, and messages may be missed: waiting for it")
                give_up_at = float("inf")
            except CONNECT_ERRORS as error:
                if time.monotonic() > give_up_at:
                    raise ConnectionError(
                        node_client.explain_unreachable(self._bus_dir, str(error))
                    ) from None
            await asyncio.sleep(RETRY_S)


def _pattern(text: str) -> str:
    if not all(text.split(".")) or ">" in text[:-1] or " " in text:
        raise argparse.ArgumentTypeError(f"{text!r} is no subject: write as pod or nicbus.claim.*")
    return text


#: @flag --subject: It is a NATS pattern, from which `nicbus.` may be left out.
#: @flag --exclude: `--exclude status` hides the readiness probe's questions.
#: @flag --pod: It can't show the claim's prepare, which comes before the bus has heard of the pod.
#: Use `--claim` for that.
def build_parser() -> argparse.ArgumentParser:
    parser = node_client.make_parser(
        "tap", "Follow the bus's traffic. Each filter may be repeated."
    )
    for flag, kind, value, meaning in (
        ("--subject", _pattern, "PATTERN", "only these subjects, as pod or nicbus.claim.*"),
        ("--exclude", _pattern, "PATTERN", "not these subjects"),
        ("--pod", str, "NAME", "only about this pod: a name, NAMESPACE/NAME or UID"),
        ("--claim", str, "NAME", "only about this claim: a name, NAMESPACE/NAME or UID"),
        ("--device", str, "NAME", "only about this device: its name, link or PCI address"),
    ):
        parser.add_argument(
            flag, type=kind, metavar=value, help=meaning, action="append", default=[]
        )
    return parser


#: A line must pass every kind of filter that is given, and any one value of a repeated filter. It
#: starts with the time in UTC and the request's id, which the services' logs carry too. If its
#: output is not read, the tap keeps 16 MiB and then drops lines. It reconnects when the bus
#: restarts.
#: @exit 1: There was no bus within 3 s of its start. Otherwise it runs until it is stopped.
def main(argv: list[str]) -> int:
    options, settings = node_client.parse(build_parser(), argv)
    wanted = Filter(options.subject, options.exclude, options.pod, options.claim, options.device)
    output, line = Output(), traffic_lines.as_json if options.json else traffic_lines.as_text
    try:
        asyncio.run(Tap(settings.bus_dir, wanted, lambda record: output.write(line(record))).run())
    except ConnectionError as error:
        _say(f"can't reach the bus: {error}")
    return 1
