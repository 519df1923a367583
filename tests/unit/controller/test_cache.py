"""The shared caches, over an API server that is scripted."""

import asyncio
import contextlib
import json

import msgspec

from nicbus.kube.claims import Claim
from nicbus.kube.client import decode
from nicbus.kube.errors import ApiError
from nicbus.kube.objects import LabelledObject
from nicbus_controller.cache import Cache
from nicbus_controller.compaction import Compactor
from tests.support import opaque
from tests.support.invented import as_shape, claim_manifest, claim_status


def item(name, version, uid="", **labels):
    metadata = {"name": name, "uid": uid or name, "resourceVersion": str(version)}
    return {"metadata": metadata | {"labels": labels}}


class Server:
    """It lists one object a page, and streams what is put in `events`. None breaks the watch."""

    def __init__(self, *items):
        self.items, self.events = list(items), asyncio.Queue()

    async def get(self, _path, *, type, query):  # noqa: A002
        at = int(query.get("continue", 0))
        more = {"continue": str(at + 1)} if at + 1 < len(self.items) else {}
        page = {"metadata": more, "items": self.items[at : at + 1]}
        return decode(json.dumps(page).encode(), type)

    @contextlib.asynccontextmanager
    async def stream(self, _path, _query):
        async def lines():
            while event := await self.events.get():
                yield json.dumps({"type": event[0], "object": event[1]}).encode()
            raise ApiError(410, "too old")

        yield lines()


async def test_listeners_hear_of_each_real_change_once_and_the_indexes_follow():
    server, heard = (
        Server(item("a", 1, app="web"), item("b", 2), item("c", 3, app="db")),
        asyncio.Queue(),
    )
    cache = Cache(
        server, "/things", LabelledObject, trim=lambda o: o if o.metadata.labels else None
    )
    by_app = cache.index(lambda thing: thing.metadata.labels.values())
    cache.subscribe(lambda *sides: heard.put_nowait([o and o.metadata.uid for o in sides]))
    running = asyncio.create_task(cache.watch.run())
    await cache.watch.current.wait()
    assert heard.empty()
    cache.start_announcing()
    assert [await heard.get(), await heard.get()] == [[None, "a"], [None, "c"]]

    server.events.put_nowait(("MODIFIED", item("a", 4, app="web")))
    server.events.put_nowait(("DELETED", item("b", 5)))
    server.events.put_nowait(("MODIFIED", item("c", 6)))
    assert await heard.get() == ["c", None]
    assert cache.get("a").metadata.resource_version == "4"

    server.items = [item("a", 7, uid="a2", app="db")]
    server.events.put_nowait(None)
    assert [await heard.get(), await heard.get()] == [["a", None], [None, "a2"]]
    assert (by_app["web"], by_app["db"], list(cache)) == (
        [],
        [cache.get("a")],
        [cache.by_uid("a2")],
    )
    running.cancel()


def test_compacted_objects_are_unchanged_and_share_what_is_equal():
    def claim(name):
        status = claim_status("node1", name, "192.0.2.1/24", config=[opaque({"network": "lan"})])
        return as_shape(claim_manifest(name, "lan"), Claim, status=status)

    compactor = Compactor()
    first, second = compactor.compact(claim("a")), compactor.compact(claim("b"))
    assert msgspec.json.encode([first, second]) == msgspec.json.encode([claim("a"), claim("b")])
    assert first.spec is second.spec
    assert first.status.allocation is second.status.allocation
