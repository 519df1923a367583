"""--bind-address: /metrics, /healthz and /readyz."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from typing import NoReturn

from aiohttp.web_request import BaseRequest
from aiohttp.web_response import Response
from aiohttp.web_server import Server
from prometheus_client.metrics_core import GaugeMetricFamily, Metric
from prometheus_client.registry import REGISTRY, Collector

from nicbus.base import metrics
from nicbus.base.errors import Fatal
from nicbus.service.listener import cannot_bind, listen, parse_address
from nicbus_controller.lease import Lease
from nicbus_controller.term import Term

#: @topic The controller
#: The controller has a port and a PodMonitor of its own. Only the leader has more gauges than
#: `nicbus_controller_leader`. No series names a pod, so no token is needed.


class Port(Collector):
    def __init__(self, address: str, lease: Lease, term: Callable[[], Term | None]) -> None:
        self._address, self._lease, self._term = address, lease, term

    async def run(self) -> NoReturn:
        try:
            listener = listen(*parse_address(self._address))
        except (OSError, TypeError) as error:
            fault = cannot_bind(self._address, error)
            raise Fatal(f"{fault}. Choose another, or stop what holds it") from None
        REGISTRY.register(self)
        server = Server(self._answer, access_log=None)
        loop = asyncio.get_running_loop()
        with contextlib.closing(await loop.create_server(server, sock=listener)):
            while True:
                await asyncio.Event().wait()

    def collect(self) -> Iterator[Metric]:
        term = self._term()
        is_working = term is not None and term.is_working and term.is_leading()
        about = "1 while this controller holds the Lease and does its duties."
        yield GaugeMetricFamily("nicbus_controller_leader", about, value=is_working)
        if term and is_working:
            about = "Objects in the controller's caches."
            cached = GaugeMetricFamily("nicbus_controller_objects", about, labels=["resource"])
            for cache in term.caches:
                cached.add_metric([cache.path.rpartition("/")[2]], len(cache))
            yield cached
            for collector in term.collectors:
                yield from collector()

    def _faults(self) -> list[str]:
        """A controller that waits for the Lease is ready, or no rollout could replace a leader."""
        faults = [f"the Lease: {self._lease.last_error}"] if self._lease.last_error else []
        for cache in term.caches if (term := self._term()) else ():
            if not cache.watch.current.is_set():
                faults.append(f"{cache.path}: {cache.watch.last_error or 'being listed'}")
        return faults

    async def _answer(self, request: BaseRequest) -> Response:
        if request.method not in ("GET", "HEAD"):
            return Response(status=405, headers={"Allow": "GET, HEAD"})
        match request.path:
            case "/metrics":
                form = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
                return Response(body=metrics.render().encode(), headers=form)
            case "/readyz" if faults := self._faults():
                return Response(status=503, text="".join(f"{fault}\n" for fault in faults))
            case "/healthz" | "/readyz":
                return Response(text="ok\n")
        return Response(status=404, text="There are /metrics, /healthz and /readyz.\n")
