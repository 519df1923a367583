"""The duty for endpoints, with caches that are filled by hand."""

import asyncio

import msgspec

from nicbus.kube.endpoints import Service
from nicbus_controller.endpoints.duty import endpoints
from nicbus_controller.term import Term
from nicbus_lab.services import service


class Events:
    def __init__(self):
        self.told = []

    def warn(self, kind, item, reason, message):
        self.told.append((item.metadata.name, reason))

    def clear(self, item, reason):
        pass


def test_a_namespace_with_only_invalid_services_comes_to_rest():
    async def run():
        term = Term(None, None, "", lambda: True)
        term.events = Events()
        endpoints(term)
        for cache in term.caches:
            cache.watch.current.set()
            cache.start_announcing()
        [services] = (cache for cache in term.caches if cache.path.endswith("/services"))

        async def come_to_rest():
            for _ in range(10):
                if tasks := asyncio.all_tasks() - {asyncio.current_task()}:
                    await asyncio.wait(tasks)
            assert asyncio.all_tasks() == {asyncio.current_task()}

        for name in ("a", "b"):
            manifest = service(name, "storage", "app: web")
            manifest["metadata"] |= {"namespace": "ours", "uid": name}
            services._changed(None, msgspec.convert(manifest, Service))
            await come_to_rest()
        return term.events.told

    told = asyncio.run(run())
    assert [name for name, reason in told if reason == "InvalidService"] == ["a", "b"]
