"""One node's allocator as a process: `ipam_node.py take|free KUBECONFIG NODE FOLDER [DIE_AT]`.

It reads its claims from FOLDER/NODE.claims, and its journal is FOLDER/NODE.journal.
"""

import asyncio
import itertools
import os
import signal
import sys
from functools import partial
from pathlib import Path

import msgspec

from nicbus.bus.claim_messages import Hold
from nicbus.bus.messages import Ref
from nicbus.config.sections.ipam import Ipam
from nicbus.config.sections.ranges import Range
from nicbus.kube.client import connect
from nicbus.settings.model import Settings
from nicbus_plugin.ipam import Allocator, Ask

# Hardly more than the 100 that are needed, so that the nodes race for the last ones.
IPAM = Ipam(ranges=(Range(subnet="198.51.100.0/24", range_end="198.51.100.102"),))


async def main(verb, kubeconfig, node, folder, die_at="0"):
    claims = msgspec.json.decode(Path(folder, f"{node}.claims").read_bytes(), type=list[Ref])
    journal = Path(folder, f"{node}.journal")
    journal.touch()
    held = dict(msgspec.json.Decoder(tuple[Ref, Hold]).decode_lines(journal.read_bytes()))
    api = await connect(Settings(kubeconfig=kubeconfig))
    allocator, intents, room = Allocator(api, node), itertools.count(1), asyncio.Semaphore(8)

    async def intend(claim, hold):
        with journal.open("ab") as file:
            file.write(msgspec.json.encode((claim, hold)) + b"\n")
        if next(intents) == int(die_at):
            os.kill(os.getpid(), signal.SIGKILL)

    async def serve(claim):
        async with room:
            if verb == "free":
                return await allocator.release(claim, held[claim])
            holds = [held[claim]] if claim in held else []
            ask = Ask(claim, "nic", IPAM, holds, partial(intend, claim))
            (address,) = (await allocator.allocate(ask)).addresses
            return print("address", claim.uid, address, flush=True)

    await asyncio.gather(*map(serve, claims))
    await api.close()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
