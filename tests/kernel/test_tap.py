"""`nicbus tap`, as a process, on a real bus."""

import asyncio
import contextlib
import json
import os
import pty
import re
import subprocess

import pytest

from nicbus.bus import claim_subjects
from nicbus.bus import messages as m
from nicbus.bus.claim_messages import ClaimState, Prepare, Sync, Unprepare
from tests.support import NICBUS
from tests.support.bus_peers import ATTACH, CLAIM, PREPARE, Raw, Services, eventually

OTHER = Prepare(claim=m.Ref(namespace="ml", name="other", uid="c2"), devices=())


@pytest.fixture
async def services(loopback_bus):
    async with Services(loopback_bus.dir).running() as services:
        yield services


class Tap:
    def __init__(self, folder, argv, stdout):
        self.out, self.err = folder / "out", folder / "err"
        with self.out.open("w") as out, self.err.open("w") as err:
            env = os.environ | {"TERM": "xterm", "NO_COLOR": ""}
            self.process = subprocess.Popen(argv, stdout=stdout or out, stderr=err, env=env)

    async def listening(self, times=1):
        await eventually(lambda: self.err.read_text().count("listening") >= times)

    async def lines(self, count):
        await eventually(lambda: self.out.read_text().count("\n") >= count)
        return self.out.read_text().splitlines()


@pytest.fixture
def start_tap(loopback_bus, tmp_path_factory):
    with contextlib.ExitStack() as stack:

        async def start(*flags, stdout=None):
            argv = [*NICBUS, "tap", f"--bus-dir={loopback_bus.dir}", *flags]
            tap = Tap(tmp_path_factory.mktemp("tap"), argv, stdout)
            stack.enter_context(tap.process)
            stack.callback(tap.process.kill)
            await tap.listening()
            return tap

        yield start


async def test_each_reply_is_paired_with_its_request_and_its_latency(services, start_tap):
    text, machine = await start_tap(), await start_tap("--json")
    await services.ask(claim_subjects.ATTACH, ATTACH)

    request, reply = await text.lines(2)
    assert re.search(
        r"-> nicbus.pod.attach +from plugin +pod=ml/train claim=ml/train-nic$", request
    )
    assert re.search(
        r"<- nicbus.pod.attach +[\d.]+ ms .* device=pci-0  ok: net1 192.0.2.7/24", reply
    )
    assert request.split()[1] == reply.split()[1] != "-"
    assert "\x1b" not in request + reply

    request, reply = map(json.loads, await machine.lines(2))
    assert (request["kind"], request["body"]["sandbox"]["id"]) == ("request", "s1")
    assert (reply["kind"], reply["subject"]) == ("reply", "nicbus.pod.attach")
    assert reply["request_id"] == request["request_id"]
    assert reply["latency_ms"] >= 0


async def test_in_a_burst_no_reply_comes_before_its_request_or_is_lost(services, start_tap):
    tap = await start_tap("--json")
    await asyncio.gather(*(services.ask(claim_subjects.PREPARE, PREPARE) for _ in range(300)))
    kinds = {}
    for record in map(json.loads, await tap.lines(600)):
        kinds.setdefault(record["request_id"], []).append(record["kind"])
    assert list(kinds.values()) == [["request", "reply"]] * 300


async def test_a_filter_knows_claims_from_before_the_tap_and_outlives_the_bus(
    loopback_bus, services, start_tap
):
    state = ClaimState(claim=CLAIM, phase="attached", sandbox=ATTACH.sandbox)
    services["netagent"].claims = lambda: [state]
    tap = await start_tap("--pod=train", "--subject=claim")
    await services.ask(claim_subjects.PREPARE, OTHER)
    await services.ask(claim_subjects.UNPREPARE, Unprepare(claim=CLAIM))
    await tap.lines(2)

    loopback_bus.restart()
    await tap.listening(times=2)
    await services.connected()
    await services.ask(claim_subjects.PREPARE, PREPARE)
    assert [line.split()[2:4] for line in await tap.lines(4)] == [
        [arrow, f"nicbus.claim.{verb}"]
        for verb in ("unprepare", "prepare")
        for arrow in ("->", "<-")
    ]


async def test_a_request_that_nobody_answers_is_shown_so(services, start_tap):
    tap = await start_tap()
    await services.stop("netagent")
    with pytest.raises(m.Refused, match="not answering"):
        await services.ask(claim_subjects.PREPARE, PREPARE, timeout_s=0.3)
    assert re.search("!! nicbus.claim.prepare .* no reply", (await tap.lines(2))[1])


async def test_a_terminal_gets_colour_and_no_escape_from_the_bus(loopback_bus, start_tap):
    screen, terminal = pty.openpty()
    await start_tap(stdout=terminal)
    os.close(terminal)
    async with Raw.open(loopback_bus.dir, "netagent") as raw:
        await raw.publish("nicbus.attachment", b"\x1b]0;title\x07")
    with open(screen, "rb") as file:
        line = file.readline()
    assert b"\x1b[36m** nicbus.attachment" in line
    assert rb"\x1b]0;title\x07" in line


async def test_a_tap_whose_output_is_not_read_keeps_up_with_the_bus(
    loopback_bus, services, start_tap
):
    tap = await start_tap("--json", stdout=subprocess.PIPE)
    for _ in range(64):
        await services.ask(claim_subjects.SYNC, Sync(sandbox_ids=("x" * 2**20,)))
    assert "Slow Consumer" not in loopback_bus.server.output()

    async with asyncio.timeout(60):
        while "lines were dropped" not in tap.err.read_text():
            await services.ask(claim_subjects.SYNC, Sync())
            os.read(tap.process.stdout.fileno(), 2**20)

    tap.process.stdout.close()
    await services.ask(claim_subjects.SYNC, Sync())
    await eventually(lambda: tap.process.poll() is not None)
    assert "Traceback" not in tap.err.read_text()


def test_with_no_bus_it_says_where_it_looked(tmp_path):
    done = subprocess.run([*NICBUS, "tap", f"--bus-dir={tmp_path}"], capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith(f"nicbus tap: can't reach the bus: there is no {tmp_path}/tap/")
