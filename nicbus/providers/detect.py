"""Finds out which cloud the node is on, if any, without holding up a node that is on none."""

import asyncio
import logging
import os
from collections.abc import Callable, Mapping, Sequence

from nicbus.providers import clouds
from nicbus.providers.address import Address, parse_address
from nicbus.providers.answers import BadStatus, ProviderError, Silent
from nicbus.providers.cloud import Cloud
from nicbus.providers.notifications import Retry
from nicbus.settings.model import Settings

log = logging.getLogger(__name__)

# A metadata service is on the hypervisor or the NIC, and accepts a connection in a millisecond
# or two. Elsewhere the packet is usually dropped, which only a timeout can tell.
GRACE_S = 0.2
_GRACE_STEPS = 20
KNOCK_S = 2.0
# How long devices wait for a service that takes connections but is slow or busy.
PATIENCE_S = 5.0
# With the delays between them, about half a minute: enough for a node's network to come up.
ROUNDS = 8


def make_cloud(name: str, settings: Settings, endpoints: Mapping[str, Address]) -> Cloud:
    kind = clouds.load(name)
    if name in endpoints:
        return kind(endpoints[name], settings)
    url = os.environ.get(kind.endpoint_variable) or kind.endpoint
    address = parse_address(url if "://" in url else f"http://{url}", kind.endpoint_variable)
    return kind(address, settings)


class Detector:
    """Probes all clouds at once. `on_unlikely` is called when devices should wait no longer."""

    def __init__(self, candidates: Sequence[Cloud], on_unlikely: Callable[[], None]) -> None:
        self._candidates, self._on_unlikely = candidates, on_unlikely
        # Those whose address took a connection, and that have not been ruled out by an answer.
        self._possible: set[Cloud] = set()
        self._grace_is_over = False

    async def run(self) -> Cloud | None:
        for cloud in self._candidates:
            if cloud.is_in_firmware():
                log.info("the firmware says that this node is on %s", cloud.name)
                return cloud
        grace = asyncio.create_task(self._wait_out_grace())
        patience = asyncio.get_running_loop().call_later(PATIENCE_S, self._on_unlikely)
        try:
            return await self._search()
        finally:
            grace.cancel()
            patience.cancel()

    async def _wait_out_grace(self) -> None:
        # On a starved node, a single timer would fire before the loop had looked at any socket.
        for _ in range(_GRACE_STEPS):
            await asyncio.sleep(GRACE_S / _GRACE_STEPS)
        self._end_grace()

    def _end_grace(self) -> None:
        self._grace_is_over = True
        self._let_go_if_unlikely()

    def _let_go_if_unlikely(self) -> None:
        if self._grace_is_over and not self._possible:
            self._on_unlikely()

    async def _search(self) -> Cloud | None:
        retry = Retry()
        while not (cloud := await self._round()):
            self._end_grace()
            retry.failures += 1
            if retry.failures >= ROUNDS and not self._possible:
                log.info("no cloud's metadata service answers")
                self._on_unlikely()
                return None
            await asyncio.sleep(retry.delay_s)
        return cloud

    async def _round(self) -> Cloud | None:
        probes = [asyncio.create_task(self._probe(cloud)) for cloud in self._candidates]
        try:
            for probe in asyncio.as_completed(probes):
                if answering := await probe:
                    return answering
            return None
        finally:
            for probe in probes:
                probe.cancel()
            await asyncio.wait(probes)

    async def _probe(self, cloud: Cloud) -> Cloud | None:
        if await _listens(cloud.http.address):
            self._possible.add(cloud)
            try:
                await cloud.probe()
                return cloud
            except ProviderError as error:
                log.debug("probe for %s: %s", cloud.name, error)
                if _is_busy(error):
                    return None
        self._possible.discard(cloud)
        self._let_go_if_unlikely()
        return None


def _is_busy(error: ProviderError) -> bool:
    return isinstance(error, Silent) or (isinstance(error, BadStatus) and error.may_pass)


async def _listens(address: Address) -> bool:
    try:
        async with asyncio.timeout(KNOCK_S):
            _, writer = await asyncio.open_connection(address.host, address.port)
    except OSError:
        return False
    writer.close()
    return True
