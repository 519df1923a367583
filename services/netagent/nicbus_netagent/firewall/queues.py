"""Keeping AF_XDP sockets, whose frames pass by every hook and qdisc, off a pod's filtered links.

A queue can have only one such socket, so netagent binds its own to each. Unlike the filters, these
end with netagent.
"""

import errno
import itertools
import socket
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from nicbus_netagent.device import kinds
from nicbus_netagent.firewall.interfaces import Interface, Port
from nicbus_netagent.kernel import xdp_sockets
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netns import Namespace

# Closing a bound socket waits out an RCU grace period, some 10 ms. Many can share one.
_closers = ThreadPoolExecutor(32, thread_name_prefix="close queue")


def must_be_held(interface: Interface, port: Port) -> bool:
    """For a port with a filter. The default guard alone leaves AF_XDP to a NIC's one owner."""
    return (
        kinds.of(port.device).shares_host_device
        or interface.has_egress_policy
        or any(config.spoof_check for config in interface.configs)
        or bool(interface.plan_of(port.device).egress_bps)
    )


class HeldQueues:
    """Those of one pod."""

    def __init__(self) -> None:
        self._sockets: dict[tuple[int, int], socket.socket] = {}  # By a link's index and a queue.
        self._links: Sequence[Link] = ()
        self.lost_links: list[str] = []  # The names of those of which the workload has a queue.

    def hold(self, pod: Namespace, links: Sequence[Link]) -> None:
        """Take each free queue of these links, and let go of all others. Raises OSError.

        Hardware that is down is left for `hold_again`: its driver sets the number of its queues
        when it comes up.
        """
        self._links = links
        self._take(pod, [link for link in links if link.kind or link.up])

    def hold_again(self, pod: Namespace) -> None:
        """Take the queues that are new, or have become free. Raises OSError."""
        self._take(pod, self._links)

    def _take(self, pod: Namespace, links: Sequence[Link]) -> None:
        indexes = {link.index for link in self._links}
        for (index, queue), sock in list(self._sockets.items()):
            if index not in indexes or xdp_sockets.has_lost_its_link(sock):
                _closers.submit(self._sockets.pop((index, queue)).close)
        if not links:
            self.lost_links = []
            return
        with pod.entered():
            self.lost_links = [link.name for link in links if not self._hold_all(link.index)]

    def _hold_all(self, index: int) -> bool:
        """False if another socket has one. Only a failed bind tells how many queues are in use."""
        has_all = True
        for queue in itertools.count():
            try:
                if (index, queue) not in self._sockets:
                    self._sockets[index, queue] = xdp_sockets.occupy(index, queue)
            except OSError as error:
                is_past_the_last = error.errno == errno.EINVAL and queue > 0
                if is_past_the_last or error.errno in (errno.ENODEV, errno.EAFNOSUPPORT):
                    break
                if error.errno != errno.EBUSY:
                    raise
                has_all = False
        return has_all

    def close(self) -> None:
        while self._sockets:
            _closers.submit(self._sockets.popitem()[1].close)
