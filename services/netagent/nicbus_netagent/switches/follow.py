"""Listens on the host's links and in pods, and gives discovery the attributes."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Mapping
from typing import NoReturn

from nicbus.base.attributes import Attribute
from nicbus.bus.messages import Device
from nicbus_netagent.discovery import Discovery
from nicbus_netagent.journal.database import Journal, JournalError
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.switches.listener import Listener
from nicbus_netagent.switches.table import Table
from nicbus_netagent.wire.lldp import Neighbour, Socket

log = logging.getLogger(__name__)

_NOTE = "switch-ports"
_GATHER_S = 0.2  # Joining takes the lock that moves and discovery need.


#: @topic Of the network
#: netagent listens to LLDP on Ethernet links that are up, and sends nothing. A VF has its PF's
#: values. Anybody on the link can send LLDP, so select by the switch's attributes and do not trust
#: them.
#:
#: They are absent until a frame is heard, which takes up to 30 s. They stay absent if the NIC's
#: firmware keeps LLDP to itself: on i40e, run `ethtool --set-priv-flags LINK disable-fw-lldp on`.
#: Another switch or port is published after two of its frames in a row. A silent neighbour is
#: withdrawn after its time to live, unless the device is claimed.
#: @attribute dra.net/switch (string): The switch's system name, or else its chassis id.
#: @attribute dra.net/switchPort (string): The port's id. Where that is a MAC or an address, it is
#: the port's description if there is one.
#: @attribute dra.net/switchMtu (int): The largest frame, if the switch tells it. Most switches
#: count the Ethernet header in it.
def _attributes(neighbour: Neighbour | None) -> dict[str, Attribute]:
    if neighbour is None:
        return {}
    size = {"dra.net/switchMtu": neighbour.frame_size} if neighbour.frame_size else {}
    return {"dra.net/switch": neighbour.switch, "dra.net/switchPort": neighbour.port, **size}


def _is_cabled(device: Device) -> bool:
    is_ethernet = device.attributes.get("dra.net/encapsulation") == "ether"
    return is_ethernet and (device.use != "none" or bool(device.pci_address))


class Switches:
    def __init__(self, discovery: Discovery, journal: Journal) -> None:
        self._discovery, self._journal = discovery, journal
        # Remembered, as a switch's next frame may be 30 s away when netagent starts.
        known = journal.note(_NOTE, dict[str, Neighbour]) or {}
        self._table = Table(known, self._show, discovery.is_claimed)
        self._due, self._unsaved = asyncio.Event(), asyncio.Event()
        self._names: dict[int, str] = {}
        self._joined: dict[int, Device] = {}
        for name, neighbour in known.items():
            discovery.annotate(name, _attributes(neighbour))
        discovery.on_reading.append(self._due.set)

    def _show(self, name: str, neighbour: Neighbour | None) -> None:
        self._discovery.annotate(name, _attributes(neighbour))
        self._unsaved.set()

    async def run(self) -> NoReturn:
        with Namespace() as host:
            listener = Listener(host, self._table, lambda index: self._names.get(index))
        with contextlib.closing(listener):
            while True:
                self._due.clear()
                on_host = {d.if_index: d for d in self._discovery.on_host() if _is_cabled(d)}
                self._names = {index: device.name for index, device in on_host.items()}
                # A link that has been away must join again, and joining twice does no harm.
                if new := [i for i, device in on_host.items() if self._joined.get(i) is not device]:
                    await asyncio.to_thread(_join, listener.socket, new)
                self._joined = on_host
                await self._due.wait()
                await asyncio.sleep(_GATHER_S)

    async def hear_in_pod(
        self, open_pod: Callable[[], Namespace], names: Mapping[int, str]
    ) -> None:
        """Listen until cancelled. `names` has the devices' names by their indexes in the pod."""
        with open_pod() as pod:
            listener = Listener(pod, self._table, names.get)
        with contextlib.closing(listener):
            await asyncio.to_thread(_join, listener.socket, list(names))
            await asyncio.Event().wait()

    async def keep_saving(self) -> NoReturn:
        while True:
            await self._unsaved.wait()
            self._unsaved.clear()
            try:
                await asyncio.to_thread(self._journal.set_note, _NOTE, self._table.shown())
            except JournalError as error:
                log.error("%s", error)


def _join(sock: Socket, indexes: list[int]) -> None:
    for index in indexes:
        with contextlib.suppress(OSError):  # It has just left.
            sock.join(index)
