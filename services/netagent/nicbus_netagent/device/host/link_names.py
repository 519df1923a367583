"""Keeps one restore from costing another link its name.

When a function goes back to its driver, the kernel gives its new link the first free ethN. That may
be the name of a link that is on its way back from a pod.
"""

import contextlib
import threading
from collections.abc import Iterator

from nicbus_netagent.kernel import links
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netlink import Netlink

_borrowing = threading.Lock()


@contextlib.contextmanager
def borrowed() -> Iterator[None]:
    """Hold this from before the kernel names a new link until `give_back` has renamed it."""
    with _borrowing:
        yield


def give_back(rtnl: Netlink, link: Link, own_name: str) -> Link:
    """Give a new link its own name, or a spare one if that is taken."""
    if links.answers_to(link, own_name):
        return link
    links.set_up(rtnl, link.index, False)
    links.change(rtnl, link.index, name=links.free_name(rtnl, own_name))
    return links.require(rtnl, link.index)


def free_name(rtnl: Netlink, name: str) -> str:
    """As `links.free_name`, but this waits for a name that is only borrowed."""
    if links.free_name(rtnl, name) == name:
        return name
    with _borrowing:
        return links.free_name(rtnl, name)
