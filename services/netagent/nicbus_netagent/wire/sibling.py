"""A macvlan to speak from. A parent's children hear each other, but not the parent itself."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor

from nicbus_netagent.kernel import links, neighbours, netns, sysctls
from nicbus_netagent.wire.port import Port

log = logging.getLogger(__name__)

_NAME, _MODE_BRIDGE = "sibling", 4


@contextlib.asynccontextmanager
async def port_beside_children(parent: Port, peer_mac: str = "") -> AsyncIterator[Port]:
    """A port that the parent's macvlans hear too, if it has any, or has the one with `peer_mac`."""
    loop, undo = asyncio.get_running_loop(), contextlib.ExitStack()
    # One thread, so that the undo follows the making even if this task is cancelled between them.
    worker = ThreadPoolExecutor(1, thread_name_prefix="sibling")
    try:
        yield await loop.run_in_executor(worker, _make, parent, peer_mac, undo)
    finally:
        undone = loop.run_in_executor(worker, undo.close)
        worker.shutdown(wait=False)
        await asyncio.shield(undone)


def _make(parent: Port, peer_mac: str, undo: contextlib.ExitStack) -> Port:
    """The link is in a namespace that only this process holds, so a crash leaves nothing."""
    try:
        with netns.Namespace() as host:
            macs = neighbours.secondary_macs(host.route, parent.index)
            if not macs or (peer_mac and peer_mac not in macs):
                return parent
            if (parent_link := links.get(host.route, parent.index)) is None:
                return parent
            aside = undo.enter_context(netns.make())
            mode: dict[str, object] = {"IFLA_MACVLAN_MODE": _MODE_BRIDGE}
            links.create(
                host.route,
                _NAME,
                "macvlan",
                mode,
                parent=parent.index,
                netns_fd=aside.fd,
                mac=parent.mac,
            )
        link = links.get(aside.route, _NAME)
        assert link is not None
        undo.callback(_delete, aside, link.index)
        with aside.entered():
            sysctls.keep_host_off(_NAME)
        # Errors name the link that asked, and the parent's is the name that a user knows.
        links.change(aside.route, link.index, name=parent_link.name)
        links.set_up(aside.route, link.index, True)
    except OSError as error:  # The parent still reaches every host that is not its child.
        log.warning("a DHCP server in a pod on this parent will not hear the request: %s", error)
        return parent
    return Port(aside, link.index, parent.mac)


def _delete(aside: netns.Namespace, index: int) -> None:
    """The kernel takes its time over a closed namespace, and the pod's link needs this MAC."""
    with contextlib.suppress(OSError):  # It has gone with its parent.
        links.delete(aside.route, index)
