"""Peers for a real bus: a netagent that does no kernel work, and clients that break the rules."""

import asyncio
import contextlib
import json
import time

from nicbus.bus import claim_subjects, credentials, subjects
from nicbus.bus import messages as m
from nicbus.bus.claim_messages import (
    Allocation,
    Attach,
    Attachment,
    Attachments,
    DeviceStatus,
    Prepare,
    Unprepared,
)
from nicbus.service.service import Service
from nicbus.settings.model import Settings

CLAIM = m.Ref(namespace="ml", name="train-nic", uid="c1")
POD = m.Ref(namespace="ml", name="train", uid="p1")
SANDBOX = m.Sandbox(id="s1", pod=POD, netns="/run/netns/pod")
ALLOCATION = Allocation(request="nic", pool="node1", device="pci-0")
PREPARE = Prepare(claim=CLAIM, devices=(ALLOCATION,))
ATTACH = Attach(sandbox=SANDBOX, claims=(CLAIM,))
IN_POD = DeviceStatus(
    request="nic", pool="node1", device="pci-0", interface_name="net1", ips=("192.0.2.7/24",)
)


async def eventually(probe, timeout_s=30):
    async with asyncio.timeout(timeout_s):
        while not (value := probe()):
            await asyncio.sleep(0.01)
    return value


def deadline(in_s=30):
    return {subjects.DEADLINE_HEADER: str(time.time() + in_s)}


class Services(dict):
    """The four services' frames, in this process. `commands` is what netagent was told."""

    def __init__(self, bus_dir):
        self.settings = Settings(bus_dir=bus_dir, run_dir=bus_dir.parent)
        super().__init__({name: Service(name, self.settings) for name in subjects.SERVICES})
        self.commands, self.tasks = [], {}
        self.may_answer = asyncio.Event()
        self.may_answer.set()
        attached = Attachment(claim=CLAIM, sandbox=SANDBOX, devices=(IN_POD,))
        self.answers = {
            claim_subjects.PREPARE: m.Empty(),
            claim_subjects.UNPREPARE: Unprepared(),
            claim_subjects.SYNC: Attachments(),
            claim_subjects.ATTACH: Attachments(attachments=(attached,)),
        }
        for call in self.answers:
            self["netagent"].bus.serve(call, self._handler(call))

    def _handler(self, call):
        async def handle(request):
            self.commands.append(request)
            await self.may_answer.wait()
            if isinstance(self.answers[call], Exception):
                raise self.answers[call]
            return self.answers[call]

        return handle

    async def ask(self, call, request, timeout_s=20):
        return await self["plugin"].bus.request(call, request, timeout_s)

    async def connected(self):
        await eventually(lambda: all(self[name].bus.connected.is_set() for name in self.tasks))

    async def stop(self, *names):
        for name in names:
            self.tasks[name].cancel()
            await asyncio.wait([self.tasks.pop(name)])

    @contextlib.asynccontextmanager
    async def running(self):
        self.tasks = {name: asyncio.create_task(service.run({})) for name, service in self.items()}
        try:
            await self.connected()
            yield self
        finally:
            await self.stop(*self.tasks)


class Raw:
    """Speaks NATS's protocol by hand, so that no library checks what is sent."""

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, bus_dir, user, /, **overrides):
        self, own = cls(), credentials.load(bus_dir, user)
        self.reader, self.writer = await asyncio.open_connection("127.0.0.1", own.port)
        try:
            await self.reader.readline()
            await self.writer.start_tls(own.tls(), server_hostname="127.0.0.1")
            login = {"user": user, "pass": own.password, "headers": True, "verbose": False}
            self.writer.write(f"CONNECT {json.dumps(login | overrides)}\r\n".encode())
            self.greeting = await self.settle()
            yield self
        finally:
            self.writer.transport.abort()

    async def settle(self):
        """What the server says up to its answer to a ping, or until it hangs up."""
        self.writer.write(b"PING\r\n")
        said = b""
        with contextlib.suppress(OSError):
            while (line := await self.reader.readline()) not in (b"", b"PONG\r\n"):
                said += line
        return said.decode(errors="replace")

    async def publish(self, subject, data, reply="", headers=None):
        lines = "".join(f"{key}: {value}\r\n" for key, value in (headers or {}).items())
        head = f"NATS/1.0\r\n{lines}\r\n".encode()
        line = f"HPUB {subject} {reply} {len(head)} {len(head) + len(data)}\r\n"
        self.writer.write(line.encode(errors="surrogateescape") + head + data + b"\r\n")
        return await self.settle()

    async def subscribe(self, subject):
        self.writer.write(f"SUB {subject} 1\r\n".encode())
        return await self.settle()
