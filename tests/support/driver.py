"""The lab's Driver, made for a loaded machine.

A worker runs `nicbus bus-init` only once, which saves a quarter of each start. The processes that
must answer within the runtime's 2 s come before the node's others, as a pod's CPU request has them.
"""

import os
from contextlib import suppress

from nicbus_lab import driver
from nicbus_lab.process import Child

_URGENT, _NICE = ("nats", "netagent", "plugin"), -10
_PACK = "tar -C / -c run/nicbus/bus | base64"
_UNPACK = "base64 -d | tar -C / -xm"


def _is_urgent(part, process):
    return part in _URGENT and isinstance(process, Child)  # A guest's pids are not this machine's.


class Driver(driver.Driver):
    _bus_files = ""

    def _spawn(self, part, flags, env):
        process = super()._spawn(part, flags, env)
        # Each thread has a priority of its own, which the threads that it starts inherit.
        with suppress(FileNotFoundError, ProcessLookupError, PermissionError):
            for thread in (
                os.listdir(f"/proc/{process.pid}/task") if _is_urgent(part, process) else ()
            ):
                os.setpriority(os.PRIO_PROCESS, int(thread), _NICE)
        return process

    def _make_bus_files(self, env):
        if Driver._bus_files:
            self.machine.run("sh", "-c", _UNPACK, stdin=Driver._bus_files)
        else:
            super()._make_bus_files(env)
            Driver._bus_files = self.machine.sh(_PACK)
