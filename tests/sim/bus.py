"""The bus: NATS, and each service's client as nicbus/bus/client.py behaves.

Each sender's messages stay in order. Messages are frozen structs, so they travel as they are.
"""

import asyncio
import contextvars

from nicbus.base import context
from nicbus.base.tasks import spawn
from nicbus.bus.lateness import Lateness
from nicbus.bus.messages import Code, Refused

NOTICE_FREEZE_S = 12.0  # Two pings go unanswered.


class Server:
    def __init__(self, node):
        self.world, self.node, self.clock = node.world, node, node.clock
        self.chance = node.random("bus")
        self.clients = {}  # Those that are connected, by user.
        self.down_until = self.frozen_until = 0.0
        self.losing_until = self.delaying_until = self.repeating_until = 0.0

    def kill(self, seconds):
        self.down_until = max(self.down_until, self.clock.now + seconds)
        self.frozen_until = 0.0
        for client in list(self.clients.values()):
            client.disconnect()

    def freeze(self, seconds):
        self.frozen_until = max(self.frozen_until, self.clock.now + seconds)
        if seconds > NOTICE_FREEZE_S:
            self.world.process.call_later(NOTICE_FREEZE_S, self.kill, seconds - NOTICE_FREEZE_S)

    def send(self, sender, receiver, callback, *args):
        now, chance = self.clock.now, self.chance.random
        if now < self.losing_until and chance() < 0.3:
            self.node.note("bus", f"loses a message of {sender.user}")
            return
        delay_s = 0.0002 + chance() ** 8 * 0.01
        if now < self.delaying_until and chance() < 0.3:
            delay_s += chance() * 3
        sender.sent_until = due = max(max(now, self.frozen_until) + delay_s, sender.sent_until)
        for _ in range(2 if now < self.repeating_until and chance() < 0.5 else 1):
            receiver.process.post(due, receiver.receive, receiver.session, callback, args)


class Client:
    def __init__(self, server, process, user):
        self.server, self.process, self.user = server, process, user
        self.connected, self.last_error = asyncio.Event(), "not connected yet"
        self.session, self.sent_until = 0, 0.0
        self._handlers, self._followers, self._greeters = {}, {}, []
        self._node, self._lateness = server.node, Lateness()
        process.on_death.append(self._leave)
        process.call_later(server.chance.uniform(0.005, 0.05), self._connect)

    def _connect(self):
        server = self.server
        if (away_s := max(server.down_until, server.frozen_until) - server.clock.now) > 0:
            self.process.call_later(away_s + server.chance.random() * 0.5, self._connect)
            return
        server.clients[self.user], self.last_error = self, ""
        self.connected.set()
        for greet in self._greeters:
            greet()

    def _leave(self):
        if self.server.clients.get(self.user) is self:
            del self.server.clients[self.user]
        self.session += 1

    def disconnect(self):
        self._leave()
        self.connected.clear()
        self.last_error = "the connection was closed"
        self.process.post(self.server.clock.now + 0.02, self._connect)

    def receive(self, session, callback, args):
        if session == self.session:
            contextvars.Context().run(callback, *args)

    def on_connect(self, callback):
        self._greeters.append(callback)

    def serve(self, call, handler):
        self._handlers[call.subject] = handler

    def follow(self, feed, handler):
        self._followers[feed.subject] = handler

    async def publish(self, feed, message):
        if self.last_error or self.process.is_dead:
            return
        self._node.note(self.user, feed.subject, message)
        for client in self.server.clients.values():
            if handler := client._followers.get(feed.subject):
                self.server.send(self, client, handler, message)

    async def request(self, call, message, timeout_s=5.0):
        timeout_s = min(timeout_s, context.remaining_s())
        if timeout_s <= 0:
            raise Refused(Code.UNREACHABLE, f"no time was left to ask nicbus's {call.service}")
        if self.last_error or self.process.is_dead:
            raise Refused(Code.UNREACHABLE, f"nicbus's bus is away ({self.last_error})")
        server, answer = self.server, self.process.create_future()
        deadline = server.clock.now + timeout_s
        if (other := server.clients.get(call.service)) and call.subject in other._handlers:
            server.send(self, other, other._take, self, call, message, deadline, answer)
        else:  # NATS says at once that nobody is subscribed.
            server.send(self, self, _settle, answer, None)
        timer = self.process.call_at(deadline, _settle, answer, TimeoutError)
        result = await answer
        timer.cancel()
        if result is None:
            result = Refused(Code.UNREACHABLE, f"nicbus's {call.service} is not answering")
        elif result is TimeoutError:
            result = self._lateness.refusal(call, timeout_s)
        else:
            self._lateness.on_answer(call)
        if self.user != "publisher":
            self._node.note(self.user, call.subject, message, "->", result)
        if isinstance(result, Refused):
            raise Refused.of(result.problem)
        return result

    def _take(self, caller, call, message, deadline, answer):
        if deadline > self.server.clock.now:
            spawn(self._answer(caller, call, message, deadline, answer), call.subject)

    async def _answer(self, caller, call, message, deadline, answer):
        with context.request(deadline - self.server.clock.now, "sim"):
            try:
                result = await self._handlers[call.subject](message)
            except Refused as refusal:
                result = refusal
        if not self.last_error:
            self.server.send(self, caller, _settle, answer, result)


def _settle(answer, result):
    if not answer.done():
        answer.set_result(result)
