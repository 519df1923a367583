"""netagent's view of a lab machine, for tests that call its kernel and wire code directly."""

import contextlib

from nicbus_netagent.kernel import links
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.wire.port import Port


def namespace_of(place):
    with place.entered():
        return Namespace()


@contextlib.contextmanager
def port_on(place, name, mac=""):
    with namespace_of(place) as ns:
        link = links.get(ns.route, name)
        yield Port(ns, link.index, mac or link.mac)
