"""Requests to the API server, with raw answers decoded by msgspec."""

import asyncio
import contextlib
import json
import logging
import math
import os
import random
import socket
import time
from collections.abc import AsyncIterator, Mapping
from typing import Self, TypeVar

import aiohttp
import msgspec
from yarl import URL

from nicbus import __version__
from nicbus.base import context
from nicbus.base.errors import Fatal
from nicbus.base.metrics import Counter
from nicbus.kube.configuration import Configuration, Unusable
from nicbus.kube.credentials import Credentials, load_configuration
from nicbus.kube.errors import ApiError, refusal
from nicbus.kube.names import is_dns_subdomain
from nicbus.settings.model import Settings

log = logging.getLogger(__name__)

T = TypeVar("T")
Query = Mapping[str, str]

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"

TIMEOUT_S = 10.0
TOKEN_LIFE_S = 60.0
# Bookmarks come each minute, so a stream that is silent for longer is opened again.
SILENCE_S = 90.0

REQUESTS = Counter(
    "nicbus_api_requests_total",
    "Requests to the API server, by method and HTTP status; 0 is no answer.",
    ["method", "code"],
)
_NO_ANSWER = (aiohttp.ClientError, OSError)  # TimeoutError is an OSError.


class Ignored(msgspec.Struct):
    """The `type` for an answer that nobody reads."""


for _method in ("GET", "POST", "PUT", "PATCH", "DELETE"):
    REQUESTS.labels(_method, 0)


async def connect(settings: Settings, context: str = "") -> "Api":
    """Load the credentials. No request is made: the API server may well be away at start."""
    path = settings.kubeconfig
    try:
        return Api(await load_configuration(path, context), path, context)
    except Unusable as error:
        cause = " ".join(str(error).split())
        if path:
            raise Fatal(f"--kubeconfig {path} can't be used: {cause}") from None
        raise Fatal(
            f"no --kubeconfig was given, and there is no pod's service account to use: {cause}"
        ) from None


def check_node_name(settings: Settings) -> None:
    if not is_dns_subdomain(settings.node_name):
        raise Fatal(f"{settings.node_name!r} can't be a Node's name: set --hostname-override")


def decode(data: bytes | msgspec.Raw, kind: type[T]) -> T:
    """Decode an answer, in which any list, map or field with a default may be null."""
    try:
        try:
            return msgspec.json.decode(data, type=kind)
        except msgspec.ValidationError as error:
            if "got `null`" not in str(error):
                raise
        # Few answers have a null, and msgspec.inspect would cost every service memory.
        from nicbus.kube.nulls import without_nulls

        return msgspec.json.decode(without_nulls(data, kind), type=kind)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise ApiError(0, f"the API server's answer can't be read: {error}") from None


def _proxy(configuration: Configuration) -> URL | None:
    if not configuration.proxy and not any(name.upper().endswith("_PROXY") for name in os.environ):
        return None
    from nicbus.kube import proxy  # Most nodes have no proxy, and are spared its memory.

    try:
        return proxy.choose(configuration.host, configuration.proxy, os.environ)
    except ValueError as error:
        raise Fatal(f"the API server at {configuration.host} can't be reached: {error}") from None


def _notice_a_dead_peer(response: aiohttp.ClientResponse) -> None:
    """A host that vanishes sends no FIN. With these probes its streams fail in 20 s."""
    transport = response.connection and response.connection.transport
    if transport and (link := transport.get_extra_info("socket")):
        link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 11)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 3)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 3)


class Api:
    """Each call ends within TIMEOUT_S and the context's deadline, and raises only ApiError.

    A body is a struct or plain data. Check names before they go into a path.
    """

    def __init__(self, configuration: Configuration, kubeconfig: str, context: str = "") -> None:
        self.host, self.default_namespace = configuration.host, configuration.namespace
        self._credentials = Credentials(configuration, kubeconfig, context)
        self._proxy, self._server_name = _proxy(configuration), configuration.server_name
        is_socks = self._proxy is not None and self._proxy.scheme.startswith("socks")
        self._http_proxy = None if is_socks else self._proxy
        self._session = aiohttp.ClientSession(
            connector=self._connector(100), timeout=aiohttp.ClientTimeout(), read_bufsize=2**21
        )
        self._sockets: aiohttp.ClientSession | None = None

    def _connector(self, limit: int) -> aiohttp.TCPConnector:
        if self._proxy is None or self._http_proxy:
            return aiohttp.TCPConnector(limit=limit)
        from nicbus.kube.socks import SocksConnector

        return SocksConnector(self._proxy, limit)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._session.close()
        if self._sockets:
            await self._sockets.close()

    async def get(self, path: str, *, type: type[T], query: Query | None = None) -> T:  # noqa: A002
        return decode(await self._call("GET", path, query), type)

    async def create(self, path: str, body: object, *, type: type[T]) -> T:  # noqa: A002
        """`path` is the collection's."""
        return decode(await self._call("POST", path, None, body), type)

    async def replace(self, path: str, body: object, *, type: type[T]) -> T:  # noqa: A002
        return decode(await self._call("PUT", path, None, body), type)

    async def patch(self, path: str, body: object, *, type: type[T]) -> T:  # noqa: A002
        """A JSON merge patch."""
        return decode(await self._call("PATCH", path, None, body, MERGE_PATCH), type)

    async def apply(self, path: str, body: object, *, manager: str, type: type[T]) -> T:  # noqa: A002
        """A forced server-side apply."""
        query = {"fieldManager": manager, "force": "true"}
        return decode(await self._call("PATCH", path, query, body, APPLY_PATCH), type)

    async def delete(self, path: str, *, uid: str = "", resource_version: str = "") -> bool:
        """False if it was already gone. An unmet precondition is an ApiError with status 409."""
        wanted = {"uid": uid, "resourceVersion": resource_version}
        body = {"preconditions": {name: value for name, value in wanted.items() if value}}
        try:
            await self._call("DELETE", path, None, body)
        except ApiError as error:
            if error.status != 404:
                raise
            return False
        return True

    async def exchange(
        self,
        method: str,
        path: str,
        body: bytes | None = None,
        *,
        accept: str = JSON,
        form: str = JSON,
    ) -> bytes:
        """Raw bytes both ways, as for protobuf."""
        return await self._call(method, path, None, body, form, accept)

    async def execute(self, pod_path: str, container: str, *command: str) -> bytes:
        """What a command in a container prints, whatever its exit status."""
        query = [("container", container), ("stdout", "true"), *(("command", w) for w in command)]
        printed = b""
        try:
            async with (
                asyncio.timeout(3 * TIMEOUT_S),
                await self.open_channels(f"{pod_path}/exec", query) as channels,
            ):
                async for frame in channels:
                    if isinstance(frame.data, bytes) and frame.data.startswith(b"\1"):
                        printed += frame.data[1:]
        except _NO_ANSWER as error:
            raise self._unreachable("GET", error) from None
        return printed

    async def open_channels(
        self, path: str, query: list[tuple[str, str]]
    ) -> aiohttp.ClientWebSocketResponse:
        """The websocket of a pod's exec or attach. A frame's first byte is its stream's number."""
        if self._credentials.are_stale(TOKEN_LIFE_S):
            await self._credentials.read_again()
        # These stay open, and would use up the 100 connections that requests share.
        self._sockets = self._sockets or aiohttp.ClientSession(
            connector=self._connector(0), timeout=aiohttp.ClientTimeout()
        )
        try:
            async with asyncio.timeout(3 * TIMEOUT_S):
                channels = await self._sockets.ws_connect(
                    self.host + path,
                    params=query,
                    protocols=["v4.channel.k8s.io"],
                    headers=self._credentials.headers,
                    ssl=self._credentials.tls,
                    server_hostname=self._server_name or None,
                    proxy=self._http_proxy,
                    heartbeat=3 * TIMEOUT_S,
                )
        except aiohttp.WSServerHandshakeError as error:
            refused = f"it refused the {path.rpartition('/')[2]}"
            raise refusal(error.status, refused.encode()) from None
        except _NO_ANSWER as error:
            raise self._unreachable("GET", error) from None
        REQUESTS.labels("GET", 101).inc()
        return channels

    @contextlib.asynccontextmanager
    async def stream(self, path: str, query: Query) -> AsyncIterator[AsyncIterator[bytes]]:
        """The lines of a watch. They end when the server ends it or falls silent."""
        try:
            async with asyncio.timeout(TIMEOUT_S):
                response = await self._open("GET", path, query, None, JSON)
        except _NO_ANSWER as error:
            raise self._unreachable("GET", error) from None
        try:
            with contextlib.suppress(OSError):
                _notice_a_dead_peer(response)
            yield self._lines(response)
        finally:
            response.close()

    async def _lines(self, response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
        rest = b""
        while True:
            try:
                async with asyncio.timeout(SILENCE_S) as silence:
                    chunk = await response.content.readany()
            except _NO_ANSWER:
                if silence.expired():
                    return
                raise ApiError(0, f"the API server at {self.host} broke off a watch") from None
            if not chunk:
                return
            *lines, rest = (rest + chunk).split(b"\n")
            for line in filter(None, lines):
                yield line

    async def _call(
        self,
        method: str,
        path: str,
        query: Query | None,
        body: object = None,
        form: str = JSON,
        accept: str = JSON,
    ) -> bytes:
        deadline = time.monotonic() + min(TIMEOUT_S, context.remaining_s())
        # In ASCII, since an apply is read as YAML, which refuses some characters unescaped.
        data = (
            body
            if isinstance(body, bytes | None)
            else json.dumps(msgspec.to_builtins(body)).encode()
        )
        while (left_s := deadline - time.monotonic()) > 0:
            try:
                async with (
                    asyncio.timeout(left_s),
                    await self._open(method, path, query, data, form, accept) as response,
                ):
                    return await response.read()
            except _NO_ANSWER as error:
                raise self._unreachable(method, error) from None
            except ApiError as error:
                pause_s = error.retry_after_s * random.uniform(1, 1.2) or math.inf
                if error.status != 429 or time.monotonic() + pause_s >= deadline:
                    raise
                await asyncio.sleep(pause_s)
        raise ApiError(0, "no time was left to ask the API server")

    async def _open(
        self,
        method: str,
        path: str,
        query: Query | None,
        data: bytes | None,
        form: str,
        accept: str = JSON,
    ) -> aiohttp.ClientResponse:
        credentials = self._credentials
        if credentials.are_stale(TOKEN_LIFE_S):
            await credentials.read_again()
        may_retry = True
        while True:
            identity, tls = credentials.headers, credentials.tls
            usual = {"Accept": accept, "Content-Type": form, "User-Agent": f"nicbus/{__version__}"}
            headers = [*usual.items(), *identity]
            response = await self._session.request(
                method,
                self.host + path,
                params=query,
                headers=headers,
                data=data,
                ssl=tls,
                server_hostname=self._server_name or None,
                proxy=self._http_proxy,
            )
            REQUESTS.labels(method, response.status).inc()
            log.debug("%s %s: %d", method, path, response.status)
            if response.status < 300:
                return response
            async with response:
                answer = await response.read()
            if response.status == 401 and may_retry:
                may_retry = False
                await credentials.read_again()
                if (credentials.headers, credentials.tls) != (identity, tls):
                    continue
            raise refusal(response.status, answer, response.headers.get("Retry-After", ""))

    def _unreachable(self, method: str, error: Exception) -> ApiError:
        REQUESTS.labels(method, 0).inc()
        cause = str(error) or "it did not answer in time"
        if isinstance(error, aiohttp.ClientSSLError):
            cause = f"TLS failed: {error.__cause__}"
        elif isinstance(error, aiohttp.ClientHttpProxyError):  # Its text has the proxy's password.
            cause = f"the proxy answered {error.status}"
        elif isinstance(error, aiohttp.ClientOSError) and (error.errno or 0) > 0:
            cause = os.strerror(error.errno or 0).lower()
        way = f" through {self._proxy.origin()}" if self._proxy else ""
        return ApiError(0, f"the API server at {self.host} can't be reached{way}: {cause}")
