"""Reads the runtime's sandboxes. NRI lists them only in a handshake, so this makes another."""

import asyncio
import logging
import re
from collections.abc import Sequence
from pathlib import Path

from nicbus.bus.messages import Code, Refused
from nicbus_plugin.lifecycle.inputs import ListedSandbox
from nicbus_plugin.nri.connection import HANDSHAKE_S
from nicbus_plugin.nri.conversation import dial
from nicbus_plugin.nri.framing import ProtocolError
from nicbus_plugin.nri.hooks import listed_sandboxes
from nicbus_plugin.nri.session import Session
from nicbus_plugin.pb import nri_pb2 as nri

log = logging.getLogger(__name__)

# A runtime that requires the plugin must not take this connection for it.
_NAME = "nicbus-listing"
# A plugin that subscribes to no event gets them all.
_EVENTS = (nri.REMOVE_POD_SANDBOX,)
# Before 1.7.16, a handshake that meets a container's event can deadlock containerd.
_DEADLOCKS = re.compile(r"containerd v?1\.7\.(1[0-5]|\d)(?!\d)")


class _Hooks:
    def __init__(self) -> None:
        self.listed: list[ListedSandbox] = []

    def synchronize(
        self, pods: Sequence[nri.PodSandbox], containers: Sequence[nri.Container]
    ) -> None:
        self.listed = listed_sandboxes(pods, containers)

    async def sandbox_event(self, event: int, pod: nri.PodSandbox) -> None:
        """Ignored: the plugin's main connection gets the event too."""

    async def create_container(
        self, pod: nri.PodSandbox, container: nri.Container
    ) -> nri.CreateContainerResponse:
        return nri.CreateContainerResponse()


def _refusal(cause: str) -> Refused:
    message = f"can't list the runtime's sandboxes: {cause}"
    log.warning("%s", message)
    return Refused(Code.UNREACHABLE, message)


async def list_sandboxes(path: Path, runtime: str) -> list[ListedSandbox]:
    """`runtime` is the name and version that the plugin's main connection was given."""
    if _DEADLOCKS.match(runtime):
        raise _refusal(f"that is not safe on {runtime}; use 1.7.16 or later")
    hooks = _Hooks()
    try:
        async with asyncio.timeout(HANDSHAKE_S), dial(path, Session(hooks, _EVENTS)) as listing:
            await listing.handshake(_NAME)
    except (OSError, ProtocolError) as error:
        raise _refusal(str(error) or "it did not answer in time") from None
    return hooks.listed
