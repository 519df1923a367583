"""Takes failures from the bus's stream, and checks each before the writer sees it."""

import logging
import time
from typing import NoReturn

import msgspec

from nicbus.base.reasons import Reason
from nicbus.bus.client import Bus
from nicbus.bus.failure_stream import Ack, pull
from nicbus.bus.messages import Failure
from nicbus.bus.subjects import FAILURE_PREFIX
from nicbus.kube.names import is_dns_label, is_dns_subdomain
from nicbus.service.failures import MAX_MESSAGE_CHARS
from nicbus_events.writer import DROPPED, Writer

log = logging.getLogger(__name__)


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


class Intake:
    def __init__(self, bus: Bus, writer: Writer) -> None:
        self._bus, self._writer = bus, writer

    async def run(self) -> NoReturn:
        await pull(self._bus, self._receive)

    async def _receive(self, subject: str, data: bytes, ack: Ack | None) -> None:
        try:
            if ack is None:
                raise ValueError("it is not from the stream")
            failure = read(subject, data, time.time())
        except ValueError as error:
            DROPPED.labels("malformed").inc()
            log.warning("dropped a message on %s: %.300s", subject, error)
            if ack:
                await ack()
        else:
            await self._writer.take(failure, ack)
