"""The JetStream work queue that carries failures to events: making it, adding to it, pulling it.

These few calls of JetStream's API are made by hand. nats-py's JetStream client would add 0.4 MiB
to each of the four services.
"""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Awaitable, Callable
from typing import NoReturn

import msgspec
import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg

from nicbus.base.backoff import Backoff
from nicbus.base.tasks import wait_until_set
from nicbus.bus import access
from nicbus.bus.client import Bus, cancellable
from nicbus.bus.messages import Failure, Refused
from nicbus.bus.subjects import FAILURE_CONSUMER, FAILURE_PREFIX, FAILURE_STREAM, REQUEST_ID_HEADER

log = logging.getLogger(__name__)

Ack = Callable[[], Awaitable[None]]

ERRORS = (Refused, TimeoutError, nats.errors.Error, msgspec.DecodeError)
BATCH = 256
PULL_S = 30

_STREAM = {
    "name": FAILURE_STREAM,
    "subjects": [FAILURE_PREFIX + "*"],
    "retention": "workqueue",
    "storage": "file",
    "discard": "old",
    "max_msgs": 4096,
    "max_bytes": 16 * 2**20,
}
_CONSUMER = {
    "stream_name": FAILURE_STREAM,
    "config": {"durable_name": FAILURE_CONSUMER, "ack_policy": "explicit", "ack_wait": 10 * 10**9},
}
_PULL = msgspec.json.encode({"batch": BATCH, "expires": PULL_S * 10**9})
_PULL_AGAIN = Backoff(0.1, 1.0)
_TIMED_OUT = "408"


class _Answer(msgspec.Struct):
    error: dict[str, object] | None = None


async def create(bus: Bus) -> None:
    """Make the stream and its consumer, unless they exist. Raises one of ERRORS."""
    await _call(bus, access.CREATE_STREAM, _STREAM)
    await _call(bus, access.CREATE_CONSUMER, _CONSUMER)


async def add(bus: Bus, failure: Failure, request_id: str) -> None:
    """Raises one of ERRORS. It is safe to repeat, as the stream drops a second copy of an id."""
    headers = {"Nats-Msg-Id": failure.id, REQUEST_ID_HEADER: request_id}
    await _call(bus, FAILURE_PREFIX + failure.reason, failure, headers)


async def _call(
    bus: Bus, subject: str, body: object, headers: dict[str, str] | None = None
) -> None:
    data = msgspec.json.encode(body)
    with cancellable():
        answer = await bus.client.request(subject, data, timeout=3, headers=headers)
    if error := msgspec.json.decode(answer.data, type=_Answer).error:
        raise nats.errors.Error(f"{subject}: {error.get('description')}")


async def _acknowledge(client: Client, subject: str) -> None:
    # On the connection that delivered it: after a restart of the bus the number may be another's.
    with cancellable(), contextlib.suppress(nats.errors.Error):
        await client.publish(subject, b"")


class Puller:
    """Hands over each message with its acknowledgement, or with None if it is not the stream's."""

    def __init__(
        self, bus: Bus, deliver: Callable[[str, bytes, Ack | None], Awaitable[None]]
    ) -> None:
        self._bus, self._deliver = bus, deliver
        self._pull_is_over = asyncio.Event()
        self._left_in_batch = 0
        self._was_refused = False
        bus.on_connect(self._pull_is_over.set)

    async def run(self) -> NoReturn:
        while True:
            await self._bus.connected.wait()
            try:
                await self._pull_from(self._bus.client)
            except (Refused, nats.errors.Error) as error:
                log.debug("pulling failures stopped: %r", error)
                await asyncio.sleep(0.05)

    async def _pull_from(self, client: Client) -> None:
        inbox = client.new_inbox()
        with cancellable():
            subscription = await client.subscribe(
                inbox, cb=functools.partial(self._receive, client)
            )
        try:
            refusals = 0
            while client.is_connected:
                self._pull_is_over.clear()
                self._left_in_batch, self._was_refused = BATCH, False
                with cancellable():
                    await client.publish(access.PULL_FAILURES, _PULL, reply=inbox)
                await wait_until_set(self._pull_is_over, PULL_S + 5)
                # The plugin and netagent make the consumer, so it may not be there yet.
                refusals = refusals + 1 if self._was_refused else 0
                if self._was_refused:
                    await asyncio.sleep(_PULL_AGAIN.pause_s(refusals))
        finally:
            with cancellable(), contextlib.suppress(nats.errors.Error):
                await subscription.unsubscribe()

    async def _receive(self, client: Client, message: Msg) -> None:
        if access.is_failure_ack(message.reply):
            self._left_in_batch -= 1
            if self._left_in_batch <= 0:
                self._pull_is_over.set()
            ack = functools.partial(_acknowledge, client, message.reply)
            await self._deliver(message.subject, message.data, ack)
        elif status := (message.headers or {}).get("Status"):
            self._was_refused = status != _TIMED_OUT
            self._pull_is_over.set()
        else:
            await self._deliver(message.subject, message.data, None)
