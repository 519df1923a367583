"""HTTP for providers: bounded in size and time, with no proxy, redirect or compression."""

import asyncio
import os
import ssl
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

import aiohttp
import msgspec

from nicbus.base import tls
from nicbus.config.faults import show
from nicbus.providers.address import Address
from nicbus.providers.answers import BadAnswer, BadStatus, Silent, Unreachable

T = TypeVar("T")

MAX_BODY_BYTES = 1 << 20
MAX_QUOTED = 300


class Response(NamedTuple):
    call: str  # The method and path, for messages.
    headers: Mapping[str, str]
    body: bytes

    def text(self) -> str:
        try:
            return self.body.decode().strip()
        except UnicodeDecodeError:
            raise BadAnswer(f"{self.call} answered with text that is not UTF-8") from None

    def json(self, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(self.body, type=shape)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise BadAnswer(f"{self.call} answered {self.quote()}: {error}") from None

    def quote(self) -> str:
        return show(self.body[:MAX_QUOTED].decode(errors="replace").strip())


class Http:
    def __init__(self, address: Address, timeout_s: float) -> None:
        self.address, self._timeout_s = address, timeout_s
        self._session: aiohttp.ClientSession | None = None
        self._tls: ssl.SSLContext | None = None

    async def close(self) -> None:
        if session := self._session:
            self._session = None
            await session.close()

    async def call(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
        *,
        timeout_s: float | None = None,
    ) -> Response:
        """The answer if its status is 200. Raises ProviderError."""
        call = f"{method} {path.partition('?')[0]}"
        limit_s = self._timeout_s if timeout_s is None else min(timeout_s, self._timeout_s)
        try:
            async with asyncio.timeout(limit_s):
                try:
                    return await self._exchange(call, method, path, headers, body)
                except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError) as error:
                    if isinstance(error, aiohttp.ClientConnectorCertificateError):
                        self._tls = None  # The CAs may have changed on disk.
                    # The server may have closed a kept connection. Every call is safe to repeat.
                    return await self._exchange(call, method, path, headers, body)
        except TimeoutError:
            raise Silent(f"{call} got no answer in {max(limit_s, 0):.2g} s") from None
        except (aiohttp.ClientConnectionError, OSError) as error:
            raise Unreachable(f"{call} failed: {_cause(error)}") from None
        except aiohttp.ClientError as error:
            cause = getattr(error, "message", error)
            raise BadAnswer(f"{call} answered with broken HTTP: {_line(str(cause))}") from None

    async def _exchange(
        self,
        call: str,
        method: str,
        path: str,
        headers: Mapping[str, str] | None,
        body: bytes | None,
    ) -> Response:
        if self._tls is None and self.address.base.startswith("https:"):
            self._tls = tls.client_context()
        async with self._open().request(
            method,
            self.address.base + path,
            headers=headers,
            data=body,
            allow_redirects=False,
            ssl=self._tls or True,
        ) as answer:
            data = bytearray()
            async for chunk in answer.content.iter_any():
                data += chunk
                if len(data) > MAX_BODY_BYTES:
                    break
        if answer.status != 200:
            words = _line(data[: 4 * MAX_QUOTED].decode(errors="replace"))
            raise BadStatus(
                f"{call} answered {answer.status}{words and ': '}{words}", answer.status
            )
        if len(data) > MAX_BODY_BYTES:
            raise BadAnswer(f"{call} answered with more than {MAX_BODY_BYTES} bytes")
        return Response(call, answer.headers, bytes(data))

    def _open(self) -> aiohttp.ClientSession:
        if self._session is None:
            connector: aiohttp.BaseConnector
            if self.address.socket_path:
                connector = aiohttp.UnixConnector(self.address.socket_path)
            else:
                connector = aiohttp.TCPConnector()
            self._session = aiohttp.ClientSession(
                connector=connector,
                cookie_jar=aiohttp.DummyCookieJar(),
                auto_decompress=False,
                headers={"Accept-Encoding": "identity", "User-Agent": "nicbus"},
            )
        return self._session


def _cause(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"its certificate is not trusted ({_line(str(error.certificate_error))})"
    number = error.errno if isinstance(error, OSError) else None
    if number and number > 0 and not isinstance(error, ssl.SSLError):
        return os.strerror(number).lower()
    return _line(str(error)) or type(error).__name__


def _line(text: str) -> str:
    """A server's words, fit for one line of an Event."""
    line = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    return line if len(line) <= MAX_QUOTED else f"{line[: MAX_QUOTED - 3]}..."
