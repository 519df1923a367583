"""Stand-ins for nicbus's services, on a lab machine's real bus."""

import asyncio
import threading
import uuid

from nicbus.bus import subjects
from nicbus.bus.messages import Device, Inventory, Metrics
from nicbus.service.service import Service
from nicbus.settings.model import Settings


def device(name, attributes=None, **fields):
    own = {"dra.net/ifName": name, "dra.net/mtu": 1500, "dra.net/rdma": False}
    return Device(name=name, if_name=name, attributes=own | (attributes or {}), **fields)


def devices(count):
    return [device(f"nic{number:03}") for number in range(count)]


class _Service(Service):
    async def _answer_metrics(self, ask):
        """Earlier tests may have left the publisher's series in this process's registry."""
        lines = (await super()._answer_metrics(ask)).text.splitlines(keepends=True)
        return Metrics(text="".join(line for line in lines if "dranet_driver_" not in line))


class StandIn:
    """The frame of a service, in a thread: it answers for status and metrics, and can fail."""

    def __init__(self, machine, name):
        self.service = _Service(name, Settings(bus_dir=machine.path("/run/nicbus/bus")))
        self._machine = machine
        self._started = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def _run(self):
        async def serve():
            self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
            jobs = (self.service.bus.run(), self.service.failures.run())
            tasks = [asyncio.create_task(job) for job in jobs]
            await self.service.bus.connected.wait()
            self._started.set()
            await self._stop.wait()
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

        with self._machine.entered():
            asyncio.run(serve())

    def __enter__(self):
        self._thread.start()
        assert self._started.wait(30), self.service.bus.last_error
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._stop.set)
            self._thread.join()

    def call(self, function, *args, **keywords):
        """Run a function, or a coroutine function, in the service's own loop."""

        async def work():
            result = function(*args, **keywords)
            return await result if asyncio.iscoroutine(result) else result

        return asyncio.run_coroutine_threadsafe(work(), self._loop).result(30)

    def check(self, *args, **keywords):
        self.call(self.service.check, *args, **keywords)


class Netagent(StandIn):
    def __init__(self, machine, offered=()):
        super().__init__(machine, "netagent")
        self.inventory = Inventory(epoch=uuid.uuid4().hex, serial=1, devices=tuple(offered))

        self.questions = []

        async def tell(question):
            if question.devices:
                self.questions.append(question)
            return self.inventory

        self.service.bus.serve(subjects.GET_INVENTORY, tell)

    def offer(self, offered):
        last = self.inventory
        self.inventory = Inventory(epoch=last.epoch, serial=last.serial + 1, devices=tuple(offered))
        self.call(self.service.bus.publish, subjects.INVENTORY, self.inventory)
