"""The DHCP client against dnsmasq, and against a scripted server for what dnsmasq won't send."""

import asyncio
import contextlib
import socket
import struct
import threading
import time

import msgspec
import pytest
import uvloop

from nicbus.bus.messages import Code, Refused
from nicbus_netagent.wire import dhcp, sibling
from nicbus_netagent.wire.dhcp_codec import Lease
from tests.support import wait_for
from tests.support.ports import port_on

POD_MAC = "02:00:00:00:00:19"
RANGE = "--dhcp-range=192.0.2.100,192.0.2.104,2m"
QUICK = ("--dhcp-option=option:T1,3", "--dhcp-option=option:T2,5")


@pytest.fixture
def port(host):
    host.switch.add_address("192.0.2.1/24")
    host.add_nic("data0")
    with port_on(host, "data0", POD_MAC) as found:
        yield found


def acquire(port, timeout_s=20):
    return uvloop.run(dhcp.acquire(port, "claim-1", timeout_s))


def renew(port, lease, rebind=False, timeout_s=20):
    return uvloop.run(dhcp.renew(port, lease, rebind=rebind, timeout_s=timeout_s))


def due(lease, renew_s, rebind_s, expire_s):
    now = time.time()
    times = {"renew_at": now + renew_s, "rebind_at": now + rebind_s, "expires_at": now + expire_s}
    return msgspec.structs.replace(lease, **times)


@contextlib.asynccontextmanager
async def keeping(open_port, lease):
    """Yields a function that waits for the next lease or loss."""
    news = asyncio.Queue()
    task = asyncio.create_task(dhcp.keep(open_port, lease, news.put, news.put))
    try:
        yield lambda: asyncio.wait_for(news.get(), 40)
    finally:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task


def first_news(port, lease, count=1):
    async def listen():
        async with keeping(lambda: contextlib.nullcontext(port), lease) as news:
            return [await news() for _ in range(count)]

    return uvloop.run(listen())


def test_a_lease_is_taken_renewed_and_released_under_the_pods_mac_and_the_host_is_untouched(
    host, port
):
    server = host.switch.dnsmasq(RANGE)
    before = host.dump("data0")

    lease = acquire(port)

    assert wait_for(host.switch.leases) == {str(lease.ip): POD_MAC}
    assert (lease.address, lease.server, lease.router) == (f"{lease.ip}/24", *["192.0.2.1"] * 2)
    assert lease.expires_at - lease.acquired_at == pytest.approx(120)
    assert msgspec.json.decode(msgspec.json.encode(lease), type=Lease) == lease
    assert acquire(port).address == lease.address
    for rebind in (False, True):
        host.switch.ip("neighbour flush dev br0")  # No link has the address, to answer ARP for it.
        renewed = renew(port, lease, rebind)
        assert renewed.address == lease.address
        assert renewed.expires_at > lease.expires_at

    uvloop.run(dhcp.release(port, lease))

    server.wait_output("DHCPRELEASE")
    wait_for(lambda: not host.switch.leases())
    wait_for(lambda: host.dump("data0") == before)


def test_a_release_waits_for_a_switch_port_that_does_not_forward_yet(host, port):
    host.switch.dnsmasq(RANGE)
    lease, plug = acquire(port), host.nics["data0"].port
    host.switch.ip(f"link set {plug} type bridge_slave state 1")

    async def story():
        releasing = asyncio.create_task(dhcp.release(port, lease))
        await asyncio.sleep(0.2)
        host.switch.ip(f"link set {plug} type bridge_slave state 3")
        await releasing

    uvloop.run(story())

    wait_for(lambda: not host.switch.leases(), timeout_s=10)


def test_classless_routes_replace_the_router_and_the_static_routes(host, port):
    host.switch.dnsmasq(
        RANGE,
        "--dhcp-option-force=3,192.0.2.1",
        "--dhcp-option-force=33,203.0.113.9,192.0.2.3",
        "--dhcp-option=121,198.51.100.0/24,192.0.2.2",
    )

    lease = acquire(port)

    assert (lease.router, lease.routes) == ("", (("198.51.100.0/24", "192.0.2.2"),))


def test_many_clients_on_one_link_each_get_their_own_lease(host, port):
    host.switch.dnsmasq(RANGE)
    ports = [type(port)(port.ns, port.index, f"02:00:00:00:01:{n:02x}") for n in range(5)]

    async def together():
        return await asyncio.gather(*(dhcp.acquire(each, each.mac, 30) for each in ports))

    leases = uvloop.run(together())

    granted = {str(lease.ip): lease.client_id for lease in leases}
    assert len(granted) == 5
    wait_for(lambda: host.switch.leases() == granted)


def test_silence_names_the_parent_when_the_request_comes_from_beside_its_children(host, port):
    host.ip("link add child link data0 up type macvlan mode bridge")

    async def ask():
        async with sibling.port_beside_children(port) as beside:
            assert beside is not port
            await dhcp.acquire(beside, "claim-1", 0.6)

    with host.entered(), pytest.raises(Refused, match=f"{POD_MAC} on data0 within 1 s"):
        uvloop.run(ask())


def test_silence_names_the_link_the_mac_and_what_to_check(host, port):
    with pytest.raises(Refused, match=f"{POD_MAC} on data0 within 1 s: no server") as refusal:
        acquire(port, 0.6)
    assert refusal.value.code == Code.UNAVAILABLE

    host.nics["data0"].set_carrier(False)
    with pytest.raises(Refused, match="the link has no carrier"):
        acquire(port, 0.2)

    host.remove_nic("data0")
    with pytest.raises(Refused, match="can't send DHCP requests"):
        acquire(port, 0.2)


def test_ipoib_is_refused_with_what_to_use_instead(port):
    ipoib = type(port)(port.ns, port.index, ":".join(["0a"] * 20))

    with pytest.raises(Refused, match=r"IPoIB.*use interface\.addresses or ipam") as refusal:
        acquire(ipoib)

    assert refusal.value.code == Code.INVALID


def test_a_kept_lease_is_renewed_at_t1(host, port):
    host.switch.dnsmasq(RANGE, *QUICK)
    lease = acquire(port)

    (renewed,) = first_news(port, lease)

    assert renewed.address == lease.address
    assert lease.renew_at <= renewed.acquired_at < lease.expires_at


def test_a_kept_lease_is_rebound_when_its_server_has_moved(host, port):
    host.switch.dnsmasq(RANGE)
    lease = msgspec.structs.replace(due(acquire(port), 0, 1, 60), server_mac="02:00:00:00:00:99")

    (rebound,) = first_news(port, lease)

    assert (rebound.address, rebound.server_mac) == (
        lease.address,
        host.switch.links()["br0"]["address"],
    )
    assert rebound.acquired_at >= lease.rebind_at


def test_a_refused_lease_is_reported_and_another_is_taken(host, port):
    server = host.switch.dnsmasq(RANGE)
    lease = acquire(port)
    server.stop()
    host.switch.dnsmasq("--dhcp-range=192.0.2.200,192.0.2.200,2m", "--dhcp-authoritative")

    loss, fresh = first_news(port, due(lease, 0, 60, 90), 2)

    assert f"192.0.2.1 refused {lease.address}: address not available" in loss
    assert fresh.address == "192.0.2.200/24"


def test_a_lease_that_expires_is_reported_and_its_address_is_asked_for_again(host, port):
    server = host.switch.dnsmasq("--dhcp-range=192.0.2.150,192.0.2.150,2m")
    lease = acquire(port)
    server.stop()
    host.switch.run("rm", "/run/br0.leases")

    async def story():
        async with keeping(lambda: contextlib.nullcontext(port), due(lease, 0, 0.3, 0.6)) as news:
            assert "has expired: neither 192.0.2.1 nor another server answered" in await news()
            host.switch.dnsmasq("--dhcp-range=192.0.2.10,192.0.2.250,2m")
            return await news()

    assert uvloop.run(story()).address == "192.0.2.150/24"


def test_a_lease_that_ran_out_during_a_restart_is_reported_first(host, port):
    host.switch.dnsmasq(RANGE)
    lease = acquire(port)

    loss, fresh = first_news(port, due(lease, -3, -2, -1), 2)

    assert "ran out while nicbus was not running" in loss
    assert fresh.address == lease.address


def test_renewal_waits_for_a_link_that_is_between_namespaces(host, port):
    host.switch.dnsmasq(RANGE)
    lease = due(acquire(port), 0, 2, 60)
    refusals = [OSError("on its way")]

    def open_port():
        if refusals:
            raise refusals.pop()
        return contextlib.nullcontext(port)

    async def story():
        async with keeping(open_port, lease) as news:
            return await news()

    assert uvloop.run(story()).address == lease.address
    assert not refusals


def option(code, value):
    return bytes((code, len(value))) + value


def answer(request, kind, more=b"", mac=None):
    head = b"\2\1\6\0" + request[4:8] + bytes(8) + socket.inet_aton("192.0.2.77") + bytes(8)
    options = option(53, bytes([kind])) + option(54, socket.inet_aton("192.0.2.1")) + more
    return head + (mac or request[28:34]).ljust(208, b"\0") + request[236:240] + options + b"\xff"


AN_HOUR = option(51, struct.pack("!I", 3600))


@contextlib.contextmanager
def scripted_server(switch, script):
    """`script` turns a request and its message type into answers, which are broadcast."""
    with switch.entered():
        sock = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"br0")
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
    sock.bind(("", 67))

    def serve():
        while request := sock.recv(2048):
            for message in script(request, request[242]):
                sock.sendto(message, ("255.255.255.255", 68))

    thread = threading.Thread(target=serve)
    thread.start()
    with sock:
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # Not connected; but it does end `recv`.
                sock.shutdown(socket.SHUT_RD)
            thread.join()


def test_damaged_answers_and_those_for_others_are_passed_over(host, port):
    def script(request, kind):
        good = answer(request, 2 if kind == 1 else 5, AN_HOUR)
        return [good[:100], good[:-3], answer(request, 6, mac=b"\2\0\0\0\0\7"), good]

    with scripted_server(host.switch, script):
        assert acquire(port).address == "192.0.2.77/24"


def test_a_server_that_answers_only_when_asked_to_broadcast_is_heard(host, port):
    def script(request, kind):
        return [answer(request, 2 if kind == 1 else 5, AN_HOUR)] * (request[10] == 0x80)

    with scripted_server(host.switch, script):
        assert acquire(port).address == "192.0.2.77/24"


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (lambda request, _: [answer(request, 2)], "has no lease time"),
        (
            lambda request, _: [answer(request, 2, AN_HOUR)],
            "192.0.2.1 offered 192.0.2.77/24 but did not confirm it",
        ),
        (
            lambda request, kind: [
                answer(request, 2 if kind == 1 else 6, AN_HOUR + option(56, b"go\naway"))
            ],
            "refused the address that it had offered: goaway",
        ),
    ],
    ids=["no lease time", "no acknowledgement", "refusal"],
)
def test_a_server_that_misbehaves_is_named_with_what_it_did(host, port, script, cause):
    with scripted_server(host.switch, script), pytest.raises(Refused, match=cause):
        acquire(port, 0.9)
