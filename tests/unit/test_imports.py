"""What each command must not load: it would cost every node memory, and time at each start."""

import subprocess
import sys

import pytest

from nicbus.cli import COMMANDS

UNUSED = {
    "bus-init": {"asyncio", "nats"},
    "netagent": {"aiohttp", "grpc", "importlib.metadata"},
    "plugin": {"importlib.metadata", "pyroute2"},
    "publisher": {"grpc", "importlib.metadata", "pyroute2"},
    "events": {"grpc", "importlib.metadata", "pyroute2"},
}


@pytest.mark.parametrize("command", UNUSED)
def test_a_command_loads_no_library_that_it_does_not_use(command):
    code = f"import sys, {COMMANDS[command][0]}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert UNUSED[command] & set(loaded) == set()
