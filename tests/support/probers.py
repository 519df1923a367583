"""`nicbus test`'s prober and shell as plain processes, on hosts that have no Kubernetes."""

import asyncio
import contextlib
import sys

from nicbus_cli.fabric import prober, suite
from nicbus_cli.fabric.model import Report
from nicbus_cli.fabric.remote import Device, Pod, Prober, Shell
from nicbus_lab.programs import Package

IPERF3 = Package(("iperf3",), debian="iperf3")
PROBER = (sys.executable, "-I", "-S", prober.__file__)


class Piped:
    def __init__(self, process):
        self.process = process

    async def write(self, data):
        self.process.stdin.write(data)

    async def read_line(self):
        if line := await self.process.stdout.readline():
            return line
        raise ConnectionError("it has ended")


async def run(hosts, links, progress=lambda *_: None, started=None, **options):
    """The report on these links. `started` is given each host's prober, by the host's name."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(host, *argv):
            pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
            enter = ("nsenter", f"--target={host.pid}", "--net")
            process = await asyncio.create_subprocess_exec(*enter, *argv, env=host.env, **pipes)
            stack.push_async_callback(process.wait)
            stack.callback(process.stdin.close)
            return Piped(process)

        pods, started = {}, {} if started is None else started
        for host in hosts:
            devices = {link.rail: Device(link.name) for link in links if link.node == host.name}
            started[host.name] = await start(host, *PROBER)
            pods[host.name] = Pod(
                Prober(started[host.name]), devices, Shell(await start(host, "sh"))
            )
        report = Report("rails", sorted({link.rail for link in links}), links)
        await suite.run(report, pods, {}, suite.Options(**options), progress)
        return report
