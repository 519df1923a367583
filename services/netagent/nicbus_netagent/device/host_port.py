"""The way onto a device's network from the host, for DHCP and for probes."""

import asyncio
import contextlib
import errno
from collections.abc import AsyncIterator

from nicbus_netagent.device import kinds
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.wire import sibling
from nicbus_netagent.wire.port import Port


@contextlib.asynccontextmanager
async def opened(record: DeviceRecord) -> AsyncIterator[Port]:
    """A port that sends under the MAC which the pod is to have. Raises OSError."""
    with Namespace() as host:
        if (link := await asyncio.to_thread(kinds.of(record).probe_link, host, record)) is None:
            raise OSError(errno.ENODEV, f"{record.link.name} has gone")
        yield Port(host, link.index, record.mac, link.carrier)


@contextlib.asynccontextmanager
async def for_dhcp(record: DeviceRecord, server_mac: str = "") -> AsyncIterator[Port]:
    """As `opened`. A macvlan's server may be another macvlan on its parent, in a pod."""
    interface = record.allocation.config.interface
    is_macvlan = record.mode == "child" and interface.type in (None, "Macvlan")
    hears_siblings = is_macvlan and (not interface.macvlan or interface.macvlan.mode == "bridge")
    async with contextlib.AsyncExitStack() as stack:
        port = await stack.enter_async_context(opened(record))
        if hears_siblings:
            port = await stack.enter_async_context(sibling.port_beside_children(port, server_mac))
        yield port
