"""--bind-address: /metrics and /healthz."""

import asyncio
import contextlib
import errno
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn

# aiohttp.web would also load its router, its file server and its websockets.
from aiohttp.web_request import BaseRequest
from aiohttp.web_response import Response
from aiohttp.web_server import Server

from nicbus.base.errors import Fatal
from nicbus.service.listener import cannot_bind, listen, parse_address
from nicbus.service.service import Service
from nicbus.settings.model import Settings
from nicbus_events import health, scrape
from nicbus_events.access import Access

Page = tuple[int, str]


def _dranet_is_live(settings: Settings) -> bool:
    from nicbus import dranet  # Few starts need it.

    return dranet.is_live(settings)


class Port:
    def __init__(self, service: Service, probes: health.Probes) -> None:
        self._service, self._probes = service, probes
        self._address = parse_address(service.settings.bind_address)
        self._waited = False
        self._access = Access(service)
        self._pages: dict[str, Callable[[bool], Coroutine[Any, Any, Page]]] = {
            "/healthz": self._healthz,
            "/metrics": self._metrics,
        }
        self._making: dict[tuple[str, bool], asyncio.Task[Page]] = {}

    async def run(self) -> NoReturn:
        with contextlib.closing(await self._open()):
            while True:
                await asyncio.Event().wait()

    async def _open(self) -> asyncio.AbstractServer:
        settings = self._service.settings
        server = Server(self._answer, access_log=None)
        while True:
            try:
                listener = listen(*self._address)
            except (OSError, TypeError) as error:
                fault = cannot_bind(settings.bind_address, error)
                if getattr(error, "errno", 0) != errno.EADDRINUSE or not _dranet_is_live(settings):
                    raise Fatal(f"{fault}. Choose another, or stop what holds it") from None
                # DraNet has the same default port, and nicbus waits for DraNet to go.
                self._service.check("dranet", False, f"DraNet is still running, and {fault}")
                await asyncio.sleep(1)
                self._waited = True
            else:
                if self._waited:
                    self._service.check("dranet", True)
                return await asyncio.get_running_loop().create_server(server, sock=listener)

    async def _healthz(self, with_pods: bool) -> Page:
        causes = await self._probes.look()
        if not causes:
            return 200, "ok\n"
        if with_pods:
            return 503, "".join(f"{cause}\n" for cause in causes.values())
        # A check's message may quote the API server, the kubelet or the runtime, which name pods.
        return 503, "".join(f"{name} is not ok: `nicbus status` says why\n" for name in causes)

    async def _metrics(self, with_pods: bool) -> Page:
        return 200, await scrape.gather(self._service, with_pods=with_pods)

    async def _answer(self, request: BaseRequest) -> Response:
        path = request.path
        if path not in self._pages:
            return Response(status=404, text="There are /metrics and /healthz.\n")
        if request.method not in ("GET", "HEAD"):
            return Response(status=405, headers={"Allow": "GET, HEAD"})
        authorization = request.headers.get("Authorization", "")
        with_pods = self._access.may_see_pods(request.remote, authorization)
        # Callers share the page being made: the port is open, and must not swamp the plugin.
        view = path, with_pods
        if view not in self._making or self._making[view].done():
            self._making[view] = asyncio.create_task(self._pages[path](with_pods), name=path)
        status, text = await asyncio.shield(self._making[view])
        form = "; version=0.0.4" if path == "/metrics" else ""
        headers = {"Content-Type": f"text/plain{form}; charset=utf-8"}
        return Response(status=status, body=text.encode(), headers=headers)
