"""The probes of `nicbus test` on real links, between hosts that have no Kubernetes."""

import asyncio
import signal
from contextlib import ExitStack

import pytest

from nicbus_cli.fabric.model import Check, Link
from nicbus_lab import programs
from nicbus_lab.fabric import MTU, Fabric
from nicbus_lab.lab import Lab
from tests.support import probers


@pytest.fixture(scope="module")
def fabric():
    """node1 and node2 are on leaf1, and node3 on leaf2."""
    with Lab() as lab:
        fabric = Fabric([lab.add_host() for _ in range(3)], rails=2)
        for number, host in enumerate(fabric.hosts, 1):
            for index, rail in enumerate(fabric.rails):
                host.ip(
                    f"link set {rail} mtu {MTU}",
                    f"address add 10.10{index}.0.{number}/24 dev {rail}",
                    f"address add 2001:db8:{index}::{number}/64 dev {rail} nodad",
                )
        yield fabric


async def run(fabric, rails=None, nodes=3, **options):
    hosts = fabric.hosts[:nodes]
    links = [
        Link(host.name, rail, rail, fabric.leaf(host), host.nics[rail].port)
        for host in hosts
        for rail in rails or fabric.rails
    ]
    for host in fabric.hosts:
        host.ip("neighbour flush all")  # As in a new pod.
    return await probers.run(hosts, links, **options)


def blamed(finding):
    return [f"{link.node}/{link.rail}" for link in finding.links]


async def test_sound_rails_pass_in_both_families_and_do_not_reach_each_other(fabric):
    report = await run(fabric, nodes=2, across_rails="isolated")

    assert report.verdict == "passed"
    pairs = [pair for pair in report.pairs if pair.a.rail == pair.b.rail]
    assert [set(pair.results) for pair in pairs] == [{"ipv4", "ipv6", "mtu", "loss"}] * 2
    assert all(pair.sent == 400 and pair.round_trip_us > 0 for pair in pairs)


async def test_a_cable_between_two_rails_is_found(fabric):
    with fabric.joined(*fabric.rails):
        [finding] = (await run(fabric, nodes=2, across_rails="isolated")).findings
    assert (finding.where, finding.what) == ("fabric0 and fabric1", "packets get from rail to rail")


async def test_rails_that_should_reach_each_other_and_do_not_are_one_cause(fabric):
    [finding] = (await run(fabric, nodes=2, across_rails="reach")).findings
    assert (finding.kind, list(finding.symptoms)) == ("rails", [Check.ACROSS])


async def test_a_link_that_takes_only_small_packets_is_found_whichever_end_sends(fabric):
    host = fabric.hosts[1]  # It answers in one pair, and asks in the other.
    on_port = f"dev {host.nics['fabric1'].port} root"
    fabric.switch.run("tc", *f"qdisc add {on_port} tbf rate 1gbit burst 4000 limit 1m".split())
    try:
        [finding] = (await run(fabric)).findings
    finally:
        fabric.switch.run("tc", *f"qdisc delete {on_port}".split())
    assert (blamed(finding), list(finding.symptoms)) == (["node2/fabric1"], [Check.MTU])


async def test_a_link_that_lacks_its_rails_family_does_not_pass_in_the_other(fabric):
    fabric.hosts[0].ip("address delete 10.100.0.1/24 dev fabric0")
    try:
        [finding] = (await run(fabric)).findings
    finally:
        fabric.hosts[0].ip("address add 10.100.0.1/24 dev fabric0")
    assert (blamed(finding), finding.what[:22]) == (["node1/fabric0"], "it has no IPv4 address")


async def test_a_node_whose_prober_ends_is_untested_and_no_link_is_blamed(fabric):
    started = {}

    def end_one(title, done, total):
        if done == total - 1:
            started["node3"].process.kill()

    report = await run(fabric, progress=end_one, started=started)
    assert (report.findings, [entry.where for entry in report.untested]) == ([], ["node3"])


async def test_a_node_that_stalls_is_probed_again_and_not_blamed(fabric):
    started = {}

    def stall(title, done, total):
        if done == 0:
            (process := started["node2"].process).send_signal(signal.SIGSTOP)
            asyncio.get_running_loop().call_later(3, process.send_signal, signal.SIGCONT)

    assert (await run(fabric, nodes=2, progress=stall, started=started)).verdict == "passed"


async def test_iperf3_finds_a_link_that_is_far_under_the_floor_in_one_direction(fabric):
    programs.require([probers.IPERF3])
    with ExitStack() as stack:
        for host, mbps in zip(fabric.hosts, (200, 200, 8), strict=True):
            stack.enter_context(fabric.limited(host, "fabric0", mbps))
        report = await run(
            fabric, ["fabric0"], throughput=(Check.TCP,), duration_s=1, floor_gbps=0.02
        )

    [finding] = report.findings
    assert blamed(finding) == ["node3/fabric0"]
    assert finding.what.startswith("iperf3 gets ")
    assert finding.what.endswith("Mbit/s, under the floor of 20 Mbit/s")


@pytest.mark.parametrize("subnet", ["", "192.0.2"])
async def test_links_on_one_segment_pass_with_one_subnet_or_no_address(lab, subnet):
    hosts, links = [lab.add_host(), lab.add_host()], []
    for number, host in enumerate(hosts):
        for index in range(2):
            addresses = [f"{subnet}.{10 * number + index + 1}/24"] * bool(subnet)
            host.add_nic(f"data{index}", *addresses)
            links.append(Link(host.name, f"data{index}", f"data{index}"))
        host.sh("for file in /proc/sys/net/ipv4/conf/*/rp_filter; do echo 0 >$file; done")

    report = await probers.run(hosts, links, across_rails="reach")

    assert (report.verdict, len(report.pairs)) == ("passed", 4)
    assert bool(report.notes) == (not subnet)
