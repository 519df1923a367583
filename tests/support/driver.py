"""The lab's Driver, less a quarter of its start: a worker runs `nicbus bus-init` only once."""

from nicbus_lab import driver

_PACK = "tar -C / -c run/nicbus/bus | base64"
_UNPACK = "base64 -d | tar -C / -xm"


class Driver(driver.Driver):
    _bus_files = ""

    def _make_bus_files(self, env):
        if Driver._bus_files:
            self.machine.run("sh", "-c", _UNPACK, stdin=Driver._bus_files)
        else:
            super()._make_bus_files(env)
            Driver._bus_files = self.machine.sh(_PACK)
