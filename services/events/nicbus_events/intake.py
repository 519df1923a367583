"""Pulls failures from the bus's stream. This service may only pull and acknowledge."""

import asyncio
import contextlib
import functools
import logging
import time
from typing import NoReturn

import msgspec
import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg

from nicbus.base.backoff import Backoff
from nicbus.base.reasons import Reason
from nicbus.base.tasks import wait_until_set
from nicbus.bus import access
from nicbus.bus.client import Bus, cancellable
from nicbus.bus.messages import Failure, Refused
from nicbus.bus.subjects import FAILURE_PREFIX
from nicbus.kube.names import is_dns_label, is_dns_subdomain
from nicbus.service.failures import MAX_MESSAGE_CHARS
from nicbus_events.writer import DROPPED, Writer

log = logging.getLogger(__name__)

BATCH = 256
PULL_S = 30
_PULL_AGAIN = Backoff(0.1, 1.0)
_PULL = msgspec.json.encode({"batch": BATCH, "expires": PULL_S * 10**9})
_TIMED_OUT = "408"


def read(subject: str, data: bytes, now: float) -> Failure:
    """Raises ValueError. What passes is safe in a request's path and body."""
    try:
        failure = msgspec.json.decode(data, type=Failure)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ValueError(str(error)) from None
    Reason(failure.reason)
    if subject != FAILURE_PREFIX + failure.reason:
        raise ValueError(f"its reason is {failure.reason}")
    if not 0 < len(failure.id) <= 64:
        raise ValueError("its id is not 1 to 64 characters long")
    target = failure.object
    if (target is None) != (failure.kind == "Node"):
        raise ValueError("a failure names its object, unless that is the Node")
    if target and not (
        is_dns_label(target.namespace) and is_dns_subdomain(target.name) and len(target.uid) <= 128
    ):
        raise ValueError(f"{str(target)!r:.200} is not a valid object")
    return msgspec.structs.replace(
        failure,
        at=failure.at if 0 < failure.at < now else now,
        message=failure.message[:MAX_MESSAGE_CHARS],
        device=failure.device[:63],
    )


async def _acknowledge(client: Client, subject: str) -> None:
    # On the connection that delivered it: after a restart of the bus the number may be another's.
    with cancellable(), contextlib.suppress(nats.errors.Error):
        await client.publish(subject, b"")


class Intake:
    def __init__(self, bus: Bus, writer: Writer) -> None:
        self._bus, self._writer = bus, writer
        self._pull_is_over = asyncio.Event()
        self._owed = 0
        self._refused = False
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
                self._owed, self._refused = BATCH, False
                with cancellable():
                    await client.publish(access.PULL_FAILURES, _PULL, reply=inbox)
                await wait_until_set(self._pull_is_over, PULL_S + 5)
                # The plugin and netagent make the consumer, so it may not be there yet.
                refusals = refusals + 1 if self._refused else 0
                if self._refused:
                    await asyncio.sleep(_PULL_AGAIN.pause_s(refusals))
        finally:
            with cancellable(), contextlib.suppress(nats.errors.Error):
                await subscription.unsubscribe()

    async def _receive(self, client: Client, message: Msg) -> None:
        if not access.is_failure_ack(message.reply):
            if status := (message.headers or {}).get("Status"):
                self._refused = status != _TIMED_OUT
                self._pull_is_over.set()
            else:
                DROPPED.labels("malformed").inc()
                log.warning("dropped a message on %s: it is not from the stream", message.subject)
            return
        self._owed -= 1
        if self._owed <= 0:
            self._pull_is_over.set()
        ack = functools.partial(_acknowledge, client, message.reply)
        try:
            failure = read(message.subject, message.data, time.time())
        except ValueError as error:
            DROPPED.labels("malformed").inc()
            log.warning("dropped a message on %s: %.300s", message.subject, error)
            await ack()
        else:
            await self._writer.take(failure, ack)
