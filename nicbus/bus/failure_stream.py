"""The JetStream work queue that carries failures to events: making it, adding to it, pulling it."""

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
from nats.js.api import AckPolicy, ConsumerConfig, RetentionPolicy, StreamConfig

from nicbus.base.backoff import Backoff
from nicbus.bus import access
from nicbus.bus.client import Bus, cancellable
from nicbus.bus.messages import Failure, Refused
from nicbus.bus.subjects import FAILURE_CONSUMER, FAILURE_PREFIX, FAILURE_STREAM, REQUEST_ID_HEADER

log = logging.getLogger(__name__)

Ack = Callable[[], Awaitable[None]]
Deliver = Callable[[str, bytes, Ack | None], Awaitable[None]]

ERRORS = (Refused, TimeoutError, nats.errors.Error, ValueError)

_CALL_S, _PULL_S = 3, 120
_PULL_AGAIN = Backoff(0.1, 1.0)
_STREAM = StreamConfig(
    name=FAILURE_STREAM,
    subjects=[FAILURE_PREFIX + "*"],
    retention=RetentionPolicy.WORK_QUEUE,
    max_msgs=4096,  # Beyond these limits the oldest failure is dropped.
    max_bytes=16 * 2**20,
    duplicate_window=120,
)
_CONSUMER = ConsumerConfig(
    durable_name=FAILURE_CONSUMER, ack_policy=AckPolicy.EXPLICIT, ack_wait=10
)


async def create(bus: Bus) -> None:
    """Make the stream and its consumer, unless they exist. Raises one of ERRORS."""
    jetstream = bus.client.jetstream(timeout=_CALL_S)
    with cancellable():
        await jetstream.add_stream(_STREAM)
    with cancellable():
        await jetstream.add_consumer(FAILURE_STREAM, _CONSUMER)


async def add(bus: Bus, failure: Failure, request_id: str) -> None:
    """Raises one of ERRORS. It is safe to repeat, as the stream drops a second copy of an id."""
    subject, data = FAILURE_PREFIX + failure.reason, msgspec.json.encode(failure)
    headers = {"Nats-Msg-Id": failure.id, REQUEST_ID_HEADER: request_id}
    with cancellable():
        await bus.client.jetstream().publish(subject, data, timeout=_CALL_S, headers=headers)


async def pull(bus: Bus, deliver: Deliver) -> NoReturn:
    """Hand over each message with its acknowledgement, or with None if it is not the stream's."""
    while True:
        await bus.connected.wait()
        try:
            await _pull_from(bus.client, deliver)
        except (Refused, nats.errors.Error) as error:
            log.debug("pulling failures stopped: %r", error)
            await asyncio.sleep(0.05)


async def _pull_from(client: Client, deliver: Deliver) -> None:
    with cancellable():
        consumer = await client.jetstream().pull_subscribe_bind(FAILURE_CONSUMER, FAILURE_STREAM)
    try:
        refusals = 0
        while client.is_connected:
            try:
                with cancellable():  # One at a time, as a larger fetch waits to be full.
                    (message,) = await consumer.fetch(1, timeout=_PULL_S)
            except (TimeoutError, nats.errors.Error) as error:
                # The plugin and netagent make the consumer, so it may not be there yet.
                refusals = 1 if isinstance(error, TimeoutError) else refusals + 1
                await asyncio.sleep(_PULL_AGAIN.pause_s(refusals))
                continue
            is_from_stream = access.is_failure_ack(message.reply)
            ack = functools.partial(_acknowledge, message) if is_from_stream else None
            await deliver(message.subject, message.data, ack)
    finally:
        with cancellable(), contextlib.suppress(nats.errors.Error):
            await consumer.unsubscribe()


async def _acknowledge(message: Msg) -> None:
    """If the connection that delivered the message has gone, the stream delivers it again."""
    with cancellable(), contextlib.suppress(nats.errors.Error):
        await message.ack()
