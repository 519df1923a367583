"""A typed connection to the bus that carries the caller's context and mends itself."""

import asyncio
import contextlib
import functools
import logging
import math
import re
import time
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import msgspec
import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg

from nicbus.base import context, metrics
from nicbus.base.backoff import Backoff
from nicbus.base.tasks import do_nothing, spawn
from nicbus.bus import access, credentials
from nicbus.bus.lateness import Lateness
from nicbus.bus.messages import Code, Message, Problem, Refused, Reply
from nicbus.bus.subjects import DEADLINE_HEADER, INBOX, REQUEST_ID_HEADER, Call, Feed

log = logging.getLogger(__name__)

Q = TypeVar("Q", bound=Message)
R = TypeVar("R", bound=Message)

CONNECT_ERRORS = (OSError, TimeoutError, msgspec.DecodeError, nats.errors.Error)
# The library stops reading, yet stays connected, after a subject or header that is not UTF-8.
# Only unanswered pings reveal that, or a frozen server.
PING_INTERVAL_S = 10
_NEVER_S = 10**9
_RECONNECT = Backoff(0.02, 0.5, 1.5)
_REQUEST_ID = re.compile(r"[\w-]{1,64}", re.ASCII)


@contextlib.contextmanager
def cancellable() -> Iterator[None]:
    """Put this around a call to nats-py, which swallows a cancellation while it writes."""
    task = asyncio.current_task()
    assert task
    before = task.cancelling()
    try:
        yield
    finally:
        if task.cancelling() > before:
            raise asyncio.CancelledError


async def connect(bus_dir: Path, user: str, **options: Any) -> Client:
    """One connection, which is not reopened. Raises one of CONNECT_ERRORS."""

    async def complain(error: Exception) -> None:
        if client.is_connected:
            log.warning("bus: %s", error)

    login, client = credentials.load(bus_dir, user), Client()
    try:
        await client.connect(
            login.url,
            tls=login.tls(),
            user=user,
            password=login.password,
            name=user,
            inbox_prefix=f"{INBOX}.{user}",
            allow_reconnect=False,
            connect_timeout=10,
            ping_interval=_NEVER_S,  # Liveness pings, and only when it has to.
            **{"error_cb": complain, **options},
        )
    except BaseException:
        with contextlib.suppress(Exception):
            await client.close()
        raise
    return client


class Liveness:
    """Finds a connection lost within two ping intervals of the last message that came on it.

    Each message shows that the connection works, so only a silent one is pinged. events asks every
    service for its health once in each interval, and a healthy node therefore sends no pings.
    """

    def __init__(self) -> None:
        self._in_doubt = asyncio.Event()
        self._silence: asyncio.TimerHandle | None = None

    async def closed(self) -> None:
        """The connection's `closed_cb`."""
        self._in_doubt.set()

    def heard(self) -> None:
        if self._silence:
            self._silence.cancel()
        loop = asyncio.get_running_loop()
        self._silence = loop.call_later(1.1 * PING_INTERVAL_S, self._in_doubt.set)

    async def wait_until_lost(self, client: Client) -> None:
        # nats-py calls no callback if a connection with unsent data breaks, but its reader ends.
        if reader := client._reading_task:
            reader.add_done_callback(lambda _: self._in_doubt.set())
        while client.is_connected:
            self.heard()
            await self._in_doubt.wait()
            self._in_doubt.clear()
            if client.is_connected and not await self._answers_ping(client):
                return

    async def _answers_ping(self, client: Client) -> bool:
        """A connection that closes meanwhile is not waited for."""
        # Not `flush`, which sends no ping once the library has stopped reading.
        ping = asyncio.create_task(client.rtt(PING_INTERVAL_S), name="ping")
        doubt = asyncio.create_task(self._in_doubt.wait(), name="ping's end")
        try:
            await asyncio.wait(
                (ping, doubt), timeout=0.9 * PING_INTERVAL_S, return_when=asyncio.FIRST_COMPLETED
            )
            return ping.done() and not ping.exception()
        finally:
            ping.cancel()
            doubt.cancel()


@functools.cache
def _reply_decoder(result: Any) -> msgspec.json.Decoder[Reply[Any]]:
    return msgspec.json.Decoder(Reply[result])


def _drop(message: Msg, cause: str, detail: object) -> None:
    metrics.BUS_DROPPED.labels(cause).inc()
    log.warning("dropped a message on %s: %s", message.subject, detail)


def _request_id(message: Msg) -> str:
    given = (message.headers or {}).get(REQUEST_ID_HEADER, "")
    return given if _REQUEST_ID.fullmatch(given) else ""


class Bus:
    """Register handlers with `serve`, `follow` and `on_connect`, then start `run`."""

    def __init__(self, bus_dir: Path, user: str) -> None:
        self.user = user
        self.connected = asyncio.Event()
        self.last_error = "not connected yet"
        self._bus_dir = bus_dir
        self._client: Client | None = None
        self._liveness = Liveness()
        self._receivers: dict[str, Callable[[Msg], Awaitable[None]]] = {}
        self.on_error: Callable[[], object] = do_nothing  # Called when `last_error` changes.
        self._lateness = Lateness()
        self._greeters: list[Callable[[], object]] = []

    @property
    def client(self) -> Client:
        if self._client is None or not self._client.is_connected:
            raise Refused(Code.UNREACHABLE, f"nicbus's bus is away ({self.last_error})")
        return self._client

    def on_connect(self, callback: Callable[[], object]) -> None:
        """Call back after each connection: what was published meanwhile was missed."""
        self._greeters.append(callback)

    def serve(self, call: Call[Q, R], handler: Callable[[Q], Awaitable[R]]) -> None:
        """Answer requests concurrently, each in its caller's context."""

        async def receive(message: Msg) -> None:
            self._liveness.heard()
            spawn(self._answer(call, handler, message), call.subject)

        self._receivers[call.subject] = receive

    def follow(self, feed: Feed[Q], handler: Callable[[Q], object]) -> None:
        """Hand over a feed's messages in order."""

        async def receive(message: Msg) -> None:
            self._liveness.heard()
            if (body := self._read(message, feed.subject, feed.message)) is not None:
                with context.request(request_id=_request_id(message)):
                    try:
                        handler(body)
                    except Exception:
                        log.exception("handling %s failed", feed.subject)

        self._receivers[feed.subject] = receive

    async def publish(self, feed: Feed[Q], message: Q) -> None:
        """Lost while the bus is away; followers ask afresh when they reconnect."""
        headers = {REQUEST_ID_HEADER: context.current().request_id or context.new_id()}
        try:
            with cancellable():
                await self.client.publish(
                    feed.subject, msgspec.json.encode(message), headers=headers
                )
        except (Refused, nats.errors.Error) as error:
            log.log(
                logging.ERROR if isinstance(error, nats.errors.MaxPayloadError) else logging.DEBUG,
                "%s was not sent: %s",
                feed.subject,
                error,
            )

    async def request(self, call: Call[Q, R], message: Q, timeout_s: float = 5.0) -> R:
        """Ask once, within `timeout_s` and the context's deadline. Raises only Refused."""
        timeout_s = min(timeout_s, context.remaining_s())
        started, outcome = time.monotonic(), "ok"
        try:
            return await self._ask(call, message, timeout_s)
        except Refused as refusal:
            outcome = refusal.code
            raise
        finally:
            took_s = time.monotonic() - started
            metrics.BUS_ROUND_TRIP.labels(call.subject, outcome).observe(took_s)

    async def _ask(self, call: Call[Q, R], message: Q, timeout_s: float) -> R:
        if timeout_s <= 0:
            raise Refused(Code.UNREACHABLE, f"no time was left to ask nicbus's {call.service}")
        headers = {
            REQUEST_ID_HEADER: context.current().request_id or context.new_id(),
            DEADLINE_HEADER: f"{time.time() + timeout_s:.3f}",
        }
        body = msgspec.json.encode(message)
        try:
            with cancellable():
                answer = await self.client.request(call.subject, body, timeout_s, headers=headers)
            self._liveness.heard()
            self._lateness.on_answer(call)
            reply = _reply_decoder(call.result).decode(answer.data)
        except nats.errors.MaxPayloadError:
            raise Refused(Code.INVALID, f"{len(body)} bytes is too much for the bus") from None
        except TimeoutError:
            raise self._lateness.refusal(call, timeout_s) from None
        except (nats.errors.Error, msgspec.DecodeError) as error:
            what = "is not answering"
            if isinstance(error, msgspec.DecodeError):
                what = f"gave an answer that can't be read ({error})"
            raise Refused(Code.UNREACHABLE, f"nicbus's {call.service} {what}") from None
        if (problem := reply.error) is not None:
            raise Refused.of(problem)
        if not isinstance(reply.result, call.result):
            raise Refused(Code.UNREACHABLE, f"nicbus's {call.service} gave an empty answer")
        return reply.result

    @staticmethod
    def _read(message: Msg, subject: str, kind: type[Q]) -> Q | None:
        # JetStream delivers to whatever subject a reader names, under the message's first subject.
        if message.subject != subject:
            _drop(message, "misrouted", f"it was delivered to {subject}")
            return None
        try:
            return msgspec.json.decode(message.data, type=kind)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            _drop(message, "malformed", error)
            return None

    async def _answer(
        self, call: Call[Q, R], handler: Callable[[Q], Awaitable[R]], message: Msg
    ) -> None:
        if (body := self._read(message, call.subject, call.request)) is None:
            return
        try:
            timeout_s = float((message.headers or {})[DEADLINE_HEADER]) - time.time()
        except (KeyError, ValueError):
            timeout_s = math.nan
        if not math.isfinite(timeout_s) or not message.reply.startswith(
            access.inboxes(call.subject)
        ):
            _drop(
                message, "malformed", f"it needs a {DEADLINE_HEADER} header and its sender's inbox"
            )
            return
        with context.request(timeout_s, _request_id(message)):
            if timeout_s <= 0:
                _drop(message, "expired", "its caller has stopped waiting")
                return
            reply = await self._handle(handler, body)
            with contextlib.suppress(Refused, nats.errors.ConnectionClosedError):
                await self.client.publish(message.reply, msgspec.json.encode(reply))

    async def _handle(self, handler: Callable[[Q], Awaitable[R]], body: Q) -> Reply[R]:
        try:
            return Reply(result=await handler(body))
        except Refused as refusal:
            return Reply(error=refusal.problem)
        except Exception as error:
            log.exception("a request failed")
            text = f"nicbus's {self.user} failed with {error!r}: see its log"
            return Reply(error=Problem(code=Code.FAILED, message=text))

    async def run(self) -> NoReturn:
        """Stay connected. Each connection reads the credentials again: a new bus has new ones."""
        failures = 0
        while True:
            try:
                with cancellable():
                    await self._session()
                cause, failures = "the connection was closed", 0
            except CONNECT_ERRORS as error:
                cause = str(error) or type(error).__name__
            if cause != self.last_error:
                log.warning("the bus is away: %s", cause)
                self.last_error = cause
                self.on_error()
            failures += 1
            await asyncio.sleep(_RECONNECT.pause_s(failures))

    async def _session(self) -> None:
        self._liveness = liveness = Liveness()
        with cancellable():
            client = await connect(self._bus_dir, self.user, closed_cb=liveness.closed)
        try:
            with cancellable():
                for subject, receiver in self._receivers.items():
                    await client.subscribe(subject, cb=receiver)
                await client.flush()
            self._client, self.last_error = client, ""
            self.connected.set()
            log.info("connected to the bus")
            for greet in self._greeters:
                greet()
            await liveness.wait_until_lost(client)
        finally:
            self.connected.clear()
            self._client = None
            with contextlib.suppress(Exception):
                await asyncio.wait_for(client.close(), 1)
