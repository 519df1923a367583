"""Passes connections from a port on loopback to another address. Frozen, it is a silent path."""

import asyncio
import sys


async def pump(reader, writer):
    try:
        while data := await reader.read(2**16):
            writer.write(data)
    finally:
        writer.close()


async def main(port, host, far_port):
    async def join(near_reader, near_writer):
        far_reader, far_writer = await asyncio.open_connection(host, far_port)
        await asyncio.gather(pump(near_reader, far_writer), pump(far_reader, near_writer))

    server = await asyncio.start_server(join, "127.0.0.1", port)
    print("listening", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
