"""nicbus's client of the API server, whose calls and watches can be slow or lost."""

import collections
import contextlib

import msgspec

from nicbus.base import context
from nicbus.kube.client import TIMEOUT_S, Ignored, decode
from nicbus.kube.errors import ApiError
from tests.sim.cluster.api import Request, target_of
from tests.sim.cluster.store import selector


def _unreachable():
    return ApiError(0, "the API server can't be reached")


class _Watch:
    def __init__(self, server, process, node, store, is_shown):
        self._server, self._process, self.node = server, process, node
        self._store, self._is_shown = store, is_shown
        self._events, self._waiter, self._sent_until = collections.deque(), None, 0.0

    @property
    def is_of_live_process(self):
        return not self._process.is_dead

    def tell(self, change):
        if self.is_of_live_process and (line := change.line(self._is_shown)):
            self._send((change.after or change.before, line))

    def break_off(self):
        self._is_shown = lambda _: False
        self._send(None)

    def _send(self, event):
        server = self._server
        due = max(server.clock.now, server.frozen_until, self._store.stale_until)
        self._sent_until = max(self._sent_until, due + server.latency_s())
        self._process.post(self._sent_until, self._arrive, event)

    def _arrive(self, event):
        self._events.append(event)
        if self._waiter:
            _settle(self._waiter, None)

    def __aiter__(self):
        return self

    async def __anext__(self):
        while not self._events:
            self._waiter = self._process.create_future()
            await self._waiter
        if (event := self._events.popleft()) is None:
            raise ApiError(0, "the API server broke off a watch")
        stored, line = event
        if self._store is self._server.stores["pods"]:
            self._server.note_heard(self.node, stored)
        return line


class Client:
    """Stands in for nicbus.kube.client.Api."""

    host = "https://api"

    def __init__(self, server, process, node=None):
        """The controller is on no node."""
        self._server, self._process, self._node = server, process, node

    async def _call(self, method, path, query=None, body=None):
        server, process = self._server, self._process
        timeout_s = min(TIMEOUT_S, context.remaining_s())
        if timeout_s <= 0 or process.is_dead:
            raise ApiError(0, "no time was left to ask the API server")
        answer, now = process.create_future(), server.clock.now
        due = max(now, server.frozen_until) + server.latency_s()
        request = Request(self._node, method, target_of(path), query or {}, body)
        server.world.process.post(due, self._arrive, answer, request)
        timer = process.call_at(now + timeout_s, _settle, answer, _unreachable())
        result = await answer
        timer.cancel()
        if isinstance(result, ApiError):
            raise result
        return result

    def _arrive(self, answer, request):
        """A request whose caller has given up may be carried out all the same."""
        server = self._server
        now, chance = server.clock.now, server.chance.random
        if answer.done() and chance() < 0.5:
            return
        is_lost = now < server.losing_until and chance() <= 0.3
        if is_lost:  # Its caller is none the wiser until it gives up.
            server.world.troubled_until = max(server.world.troubled_until, now + TIMEOUT_S)
        server.is_heard = not (is_lost or answer.done() or self._process.is_dead)
        try:
            if self._is_out_of_reach():
                raise _unreachable()
            result = server.serve(request) if request.method else b""
            result = result if isinstance(result, bytes) else msgspec.json.encode(result)
        except ApiError as error:
            result = error
        if not is_lost:
            self._process.post(now + 0.001, _settle, answer, result)

    def _is_out_of_reach(self):
        cut_off_until = self._node.cut_off_until if self._node else 0
        return self._server.clock.now < max(self._server.down_until, cut_off_until)

    async def _json(self, kind, *request):
        data = await self._call(*request)
        return Ignored() if kind is Ignored else decode(data, kind)

    async def get(self, path, *, type, query=None):  # noqa: A002
        return await self._json(type, "get", path, query)

    async def create(self, path, body, *, type):  # noqa: A002
        return await self._json(type, "create", path, None, msgspec.to_builtins(body))

    async def replace(self, path, body, *, type):  # noqa: A002
        return await self._json(type, "replace", path, None, msgspec.to_builtins(body))

    async def patch(self, path, body, *, type):  # noqa: A002
        return await self._json(type, "patch", path, None, msgspec.to_builtins(body))

    async def apply(self, path, body, *, manager, type):  # noqa: A002
        return await self._json(type, "apply", path, None, msgspec.to_builtins(body))

    async def delete(self, path, *, uid="", resource_version=""):
        preconditions = {"uid": uid, "resourceVersion": resource_version}
        try:
            await self._call("delete", path, None, {"metadata": preconditions})
        except ApiError as error:
            if error.status != 404:
                raise
            return False
        return True

    async def exchange(self, method, path, body=None, **_forms):
        return await self._call("read" if method == "GET" else "put", path, None, body)

    @contextlib.asynccontextmanager
    async def stream(self, path, query):
        await self._call("", path)
        if self._is_out_of_reach():
            raise _unreachable()
        server, target = self._server, target_of(path)
        store = server.store_of(target)
        watch = _Watch(server, self._process, self._node, store, selector(target.namespace, query))
        for change in store.history:
            if change.version > int(query["resourceVersion"]):
                watch.tell(change)
        store.watches.append(watch)
        try:
            yield watch
        finally:
            store.watches.remove(watch)


def _settle(answer, result):
    if not answer.done():
        answer.set_result(result)
