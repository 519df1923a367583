"""A real netagent and bus with no Kubernetes: the test plays the plugin and the runtime."""

import asyncio
import itertools
import threading
import time
import uuid

import msgspec
import pytest

from nicbus.bus import claim_subjects, subjects
from nicbus.bus import messages as m
from nicbus.bus.claim_messages import (
    Allocation,
    Attach,
    Detach,
    Holder,
    ListClaims,
    Prepare,
    Sync,
    Unprepare,
)
from nicbus.bus.client import Bus
from nicbus.config.check import finish
from nicbus.config.parse import parse
from tests.support import Driver, wait_for

BUS_DIR = "/run/nicbus/bus"


def allocation(device, config=None, *, request="nic", **fields):
    return Allocation(request, "node1", device, config=finish(parse(config or {})), **fields)


class Sandbox:
    """A named network namespace that stands in for a pod's."""

    def __init__(self, machine, name, pod=None):
        self.net = machine.add_netns(name)
        self.pod = pod or m.Ref("default", name, str(uuid.uuid4()))
        self.message = m.Sandbox(f"sandbox-{name}", self.pod, self.net.path)


class Agent:
    def __init__(self, machine, *flags, **driver_options):
        self.machine = machine
        if earlier := getattr(machine, "driver", None):
            earlier.kill()  # A fixture whose set-up failed has left it running.
        self.driver = Driver(machine, "--v=4", *flags, **driver_options).start("nats", "netagent")
        self.attachments, self.inventories, self.failures = [], [], []
        self.holder_of = lambda _address: ""  # Who has been given an address by a pool.
        self._names = itertools.count(1)
        self._started = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        assert self._started.wait(60)
        self.wait_ready()

    def _run(self):
        copy = getattr(self.machine, "copy_out", None) or self.machine.path
        bus_dir = copy(BUS_DIR)
        with self.machine.entered():
            asyncio.run(self._serve(bus_dir))

    async def _serve(self, bus_dir):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        self.bus, tap = Bus(bus_dir, "plugin"), Bus(bus_dir, "tap")
        self._tap = tap
        self.bus.follow(claim_subjects.ATTACHMENT, self.attachments.append)
        self.bus.serve(claim_subjects.GET_HOLDER, self._answer_holder)
        self.bus.follow(subjects.INVENTORY, self.inventories.append)
        tasks = [asyncio.create_task(bus.run()) for bus in (self.bus, tap)]
        await tap.connected.wait()

        async def note(message):
            self.failures.append(msgspec.json.decode(message.data, type=m.Failure))

        await tap.client.subscribe(subjects.FAILURE_PREFIX + "*", cb=note)
        await tap.client.flush()
        await self.bus.connected.wait()
        self._started.set()
        await self._stop.wait()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _answer_holder(self, question):
        return Holder(self.holder_of(question.address))

    def close(self):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    def begin(self, call, message, timeout_s=5):
        """One request, as a future."""
        work = self.bus.request(call, message, timeout_s)
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def run(self, work):
        """Await it in the bus's event loop, which is in the machine's network namespace."""
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def ask(self, call, message, timeout_s=5):
        return self.begin(call, message, timeout_s).result()

    def ask_as_tap(self, call, message):
        """For the questions that the plugin may not ask."""
        work = self._tap.request(call, message, 60)
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def call(self, call, message, timeout_s=120):
        """Ask until the work is done, as the plugin does. Raises Refused."""
        deadline = time.monotonic() + timeout_s
        attempt_s = 60 if hasattr(self.machine, "copy_out") else 5  # The guest can stall.
        while True:
            try:
                return self.ask(call, message, attempt_s)
            except m.Refused as refusal:
                if refusal.code != m.Code.PENDING or time.monotonic() > deadline:
                    raise

    def wait_ready(self):
        # Under emulation netagent is slow to start and to answer.
        timeout_s, limit_s = (3, 240) if hasattr(self.machine, "copy_out") else (0.3, 120)

        def answers():
            try:
                return self.ask(claim_subjects.LIST, ListClaims(), timeout_s) is not None
            except m.Refused:
                return False

        wait_for(answers, "netagent to answer", timeout_s=limit_s)

    def restart(self):
        self.driver.restart("netagent")
        self.wait_ready()

    def new_claim(self):
        return m.Ref("default", f"claim{next(self._names)}", str(uuid.uuid4()))

    def sandbox(self, pod=None):
        return Sandbox(self.machine, f"pod{next(self._names)}", pod)

    def prepare(self, *allocations, claim=None, running_in=None):
        claim = claim or self.new_claim()
        self.call(claim_subjects.PREPARE, Prepare(claim, allocations, running_in))
        return claim

    def attach(self, sandbox, *claims):
        return self.call(claim_subjects.ATTACH, Attach(sandbox.message, claims)).attachments

    def detach(self, sandbox):
        return self.call(claim_subjects.DETACH, Detach(sandbox.message)).attachments

    def unprepare(self, claim, **fields):
        return self.call(claim_subjects.UNPREPARE, Unprepare(claim, **fields))

    def sync(self, *alive):
        return self.call(
            claim_subjects.SYNC, Sync(tuple(one.message.id for one in alive))
        ).attachments

    def start_pod(self, device, config=None, **fields):
        """Prepare and attach one device. Returns the sandbox, with `claim` and `status` set."""
        claim, sandbox = self.prepare(allocation(device, config, **fields)), self.sandbox()
        sandbox.claim, sandbox.status = claim, self.attach(sandbox, claim)[0].devices[0]
        return sandbox

    def end_pod(self, sandbox):
        self.detach(sandbox)
        sandbox.net.delete()
        self.unprepare(sandbox.claim)

    def claims(self):
        return self.call(claim_subjects.LIST, ListClaims()).claims

    def devices(self):
        inventory = self.call(subjects.GET_INVENTORY, m.AskInventory())
        return {device.name: device for device in inventory.devices}

    def taint(self, device):
        fault = self.devices()[device].unhealthy
        return fault and fault.reason

    def condition(self, sandbox, kind="Ready"):
        """As the plugin was last told, for a pod of `start_pod`: True, or the reason why not."""
        told = [one.devices[0] for one in self.attachments if one.claim == sandbox.claim]
        conditions = (told[-1] if told else sandbox.status).conditions
        return next(one.ok or one.reason for one in conditions if one.type == kind)

    def pins(self):
        return self.machine.run("ls", "/run/nicbus/pins").split()

    def wait_failure(self, reason, text=""):
        return wait_for(
            lambda: [one for one in self.failures if one.reason == reason and text in one.message],
            f"a {reason} failure that says {text!r}",
        )[0]


@pytest.fixture
def start_agent():
    """`start_agent(machine, *flags)`, for a bare node or the guest."""
    started = []

    def start(machine, *flags, **driver_options):
        started.append(Agent(machine, *flags, **driver_options))
        return started[-1]

    yield start
    for agent in started:
        agent.close()


@pytest.fixture
def agent(host, start_agent):
    return start_agent(host)
