"""A SOCKS 5 proxy that leads to one port on loopback, whatever is asked for."""

import asyncio
import contextlib
import ipaddress
from types import SimpleNamespace

_BY_PASSWORD, _IPV4 = b"\5\2", 1


async def _copy(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)


@contextlib.asynccontextmanager
async def socks_proxy(port):
    """It lets in `me`, with the password `secret`. `hosts` has the hosts that were asked for."""
    hosts = []

    async def serve(reader, writer):
        async def counted():
            return await reader.readexactly((await reader.readexactly(1))[0])

        await reader.readexactly(1), await counted()
        writer.write(_BY_PASSWORD)
        await reader.readexactly(1)
        if (await counted(), await counted()) != (b"me", b"secret"):
            writer.write(b"\1\1")
            writer.close()
            return
        writer.write(b"\1\0")
        if (await reader.readexactly(4))[3] == _IPV4:
            hosts.append(str(ipaddress.ip_address(await reader.readexactly(4))))
        else:
            hosts.append((await counted()).decode())
        await reader.readexactly(2)
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"\5\0\0\1" + bytes(6))
        await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as listener:
        address = f"127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        yield SimpleNamespace(hosts=hosts, address=address)
