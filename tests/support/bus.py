"""A real bus on this machine's loopback, for tests that need no namespaces."""

import socket
import subprocess

import pytest

from nicbus_cli.node import bus_init
from nicbus_lab import programs
from nicbus_lab.process import Child


class LoopbackBus:
    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.dir = folder / "bus"
        self.env = {"NICBUS_BUS_DIR": str(self.dir)}
        self.processes = []
        bus_init.initialise(self.dir, self.port)

    @property
    def server(self):
        return self.processes[-1]

    def start(self):
        program = programs.require([programs.NATS]) / "nats-server"
        log = self.dir.parent / f"nats-server.{len(self.processes)}.log"
        # setpriv: the server must not outlive a test run that is killed.
        argv = ["setpriv", "--pdeathsig=KILL", program, "-c", self.dir / "server/nats.conf"]
        with log.open("wb") as file:
            popen = subprocess.Popen(argv, stdout=file, stderr=file)
        self.processes.append(Child("nats-server", popen, log))
        self.server.wait_output("Server is ready")

    def stop(self):
        self.server.kill()

    def restart(self):
        self.stop()
        self.start()


@pytest.fixture
def loopback_bus(tmp_path_factory):
    bus = LoopbackBus(tmp_path_factory.mktemp("bus"))
    bus.start()
    yield bus
    bus.stop()
