"""`host` and `agent` inside a guest, so that netagent's tests can run on its kernel.

One netagent serves a module, as it is slow to start there.
"""

import itertools

import pytest

from nicbus_lab.guest import RESET
from nicbus_lab.network import Host, Switch
from tests.support.agent import Agent
from tests.support.hurt import HURT


class GuestSwitch(Switch):
    pid = "switch"  # What `ip` takes to name its namespace.

    def __init__(self, guest):
        self.port_numbers, self._bridge_numbers = itertools.count(1), itertools.count(1)
        netns = guest.add_netns("switch")
        self.attempt, self.spawn = netns.attempt, netns.spawn
        self.add_bridge("br0")


class GuestHost(Host):
    def __init__(self, guest):
        self.name, self.nics = guest.name, {}
        self.attempt, self.spawn = guest.attempt, guest.spawn
        self.switch = GuestSwitch(guest)
        self.add_nic("uplink", "198.18.1.11/24", bridge=None)
        self.ip("route add default via 198.18.1.1")

    def _ip_from_outside(self, commands):
        self.ip(*commands)

    def clear(self):
        self.sh(RESET)


@pytest.fixture(scope="module")
def running_agent(kernel_guest):
    agent = Agent(kernel_guest, command=HURT)
    yield agent
    agent.close()
    kernel_guest.reset()


@pytest.fixture
def host(running_agent, show_logs):
    show_logs(running_agent.machine)
    made = GuestHost(running_agent.machine)
    yield made
    for state in running_agent.claims():
        running_agent.unprepare(state.claim)
    made.clear()


@pytest.fixture
def agent(running_agent, host):
    for heard in (running_agent.failures, running_agent.attachments):
        heard.clear()
    return running_agent
