"""A running container's standard input and output, as `kubectl attach` has them."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Self

import aiohttp

from nicbus.kube.client import Api

_STDIN, _STDOUT, _STDERR = b"\0", b"\1", b"\2"
_LONGEST_LINE = 2**24
_KEPT_ERROR_BYTES = 300


class Attached:
    """`write` and `read_line` raise OSError once the container or the connection has gone."""

    def __init__(self, channels: aiohttp.ClientWebSocketResponse) -> None:
        self._channels = channels
        self._output = asyncio.StreamReader(limit=_LONGEST_LINE)
        self._last_errors = b""

    @classmethod
    @contextlib.asynccontextmanager
    async def to(cls, api: Api, pod_path: str, container: str) -> AsyncIterator[Self]:
        """Raises ApiError."""
        query = [("container", container), *((n, "true") for n in ("stdin", "stdout", "stderr"))]
        channels = await api.open_channels(f"{pod_path}/attach", query)
        attached = cls(channels)
        reading = asyncio.create_task(attached._read())
        try:
            yield attached
        finally:
            reading.cancel()
            with contextlib.suppress(TimeoutError):  # A node that is down never answers the close.
                async with asyncio.timeout(0.1):
                    await channels.close()

    async def _read(self) -> None:
        try:
            async for frame in self._channels:
                if isinstance(frame.data, bytes) and frame.data.startswith(_STDOUT):
                    self._output.feed_data(frame.data[1:])
                elif isinstance(frame.data, bytes) and frame.data.startswith(_STDERR):
                    self._last_errors = (self._last_errors + frame.data[1:])[-_KEPT_ERROR_BYTES:]
        finally:
            self._output.feed_eof()

    def _gone(self) -> OSError:
        last_words = self._last_errors.decode(errors="replace").strip().rpartition("\n")[2]
        return ConnectionError(last_words or "the container or the connection to it has ended")

    async def write(self, data: bytes) -> None:
        try:
            await self._channels.send_bytes(_STDIN + data)
        except (aiohttp.ClientError, OSError):
            raise self._gone() from None

    async def read_line(self) -> bytes:
        try:
            return await self._output.readuntil()
        except (asyncio.IncompleteReadError, asyncio.LimitOverrunError):
            raise self._gone() from None
