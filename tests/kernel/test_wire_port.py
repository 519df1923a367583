"""Listening on a link leaves nothing behind on it."""

import uvloop

from nicbus_netagent.kernel import links
from nicbus_netagent.wire import filters
from nicbus_netagent.wire.port import listen
from tests.support.ports import port_on


def test_a_link_that_is_set_down_right_after_listening_is_not_left_promiscuous(host):
    host.add_nic("data0")

    async def listen_and_set_down(port):
        async with listen(port, filters.ARP):
            assert host.links()["data0"]["promiscuity"] == 1
        links.set_up(port.ns.route, port.index, False)

    with port_on(host, "data0", "02:00:00:00:00:19") as port:
        for _ in range(20):
            host.ip("link set data0 up")
            uvloop.run(listen_and_set_down(port))
            assert host.links()["data0"]["promiscuity"] == 0
