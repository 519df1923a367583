"""`nicbus test --rdma`: its prober and perftest on soft-RoCE, in two network namespaces."""

import asyncio
import sys
from contextlib import AsyncExitStack

from nicbus_cli.fabric import suite
from nicbus_cli.fabric.model import Check, Link, Report
from nicbus_cli.fabric.remote import Device, Pod, Prober, Shell
from nicbus_lab import apt, cache
from tests.support import probers

# Runs the rest of its arguments with one connection as their input and output.
SERVE = """
import os, socket, sys
listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
print("listening", flush=True)
connection = listener.accept()[0]
for number in 0, 1:
    os.dup2(connection.fileno(), number)
os.execvp(sys.argv[2], sys.argv[2:])
"""
CABLE = """
modprobe -a rdma_rxe rdma_ucm
ip link add net1 netns pod1 type veth peer name net1 netns pod2
for n in 1 2; do
    ip -netns pod$n address add 192.0.2.$n/24 dev net1
    ip -netns pod$n link set net1 addrgenmode none
    ip -netns pod$n link set net1 up
    ip netns exec pod$n rdma link add rxe$n type rxe netdev net1
done
"""


def perftest():
    """The variables with which the guest finds it."""
    folder = cache.root() / "packages/perftest"
    with cache.locked("perftest"):
        if not (folder / ".ready").exists():
            with apt.sources() as source:
                source.unpack(["perftest"], folder, dependencies=True)
            (folder / ".ready").touch()
    return (
        f"PATH={folder}/usr/bin:{cache.SYSTEM_PATH}",
        f"LD_LIBRARY_PATH={apt.library_path(folder)}",
    )


class Connected:
    def __init__(self, reader, writer):
        self.read_line, self._writer = reader.readline, writer

    async def write(self, data):
        self._writer.write(data)


async def test_perftest_measures_soft_roce_and_a_floor_fails_it(guest):
    namespaces, shell = [guest.add_netns(f"pod{n}") for n in (1, 2)], ("env", *perftest(), "sh")
    guest.sh(CABLE)
    async with AsyncExitStack() as stack:

        async def start(port, namespace, argv):
            inside = ("ip", "netns", "exec", namespace.name, *argv)
            guest.spawn(sys.executable, "-S", "-c", SERVE, port, *inside).wait_output("listening")
            reader, writer = await asyncio.open_connection("127.0.0.1", guest.forward(port))
            stack.callback(writer.close)
            return Connected(reader, writer)

        pods = {
            namespace.name: Pod(
                Prober(await start(7000 + n, namespace, probers.PROBER)),
                {"roce": Device("net1", f"rxe{n}")},
                Shell(await start(7100 + n, namespace, shell)),
            )
            for n, namespace in enumerate(namespaces, 1)
        }
        report = Report("roce", ["roce"], [Link(name, "roce") for name in pods])
        options = suite.Options(packets=10, throughput=(Check.RDMA,), floor_gbps=100)
        await suite.run(report, pods, {}, options, lambda *_: None)

    [pair], [finding] = report.pairs, report.findings
    assert (report.untested, list(finding.symptoms)) == ([], [Check.RDMA]), report
    assert finding.what.endswith("under the floor of 100 Gbit/s")
    assert 0 < pair.gbps[Check.RDMA] < 100
