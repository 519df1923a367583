"""The forms of NRI that the lab's containerd does not speak, and a runtime that misbehaves."""

import asyncio
import itertools
import random
import re
import struct
import tempfile
import time
from pathlib import Path

import pytest

from nicbus.base import context, metrics
from nicbus.base.backoff import Backoff
from nicbus.bus.messages import Code, Refused
from nicbus_plugin.nri import connection, framing
from nicbus_plugin.nri.connection import NriConnection
from nicbus_plugin.nri.listing import list_sandboxes
from nicbus_plugin.pb import nri_pb2 as nri
from nicbus_plugin.pb import ttrpc_pb2 as ttrpc

PLUGIN = "nri.pkg.api.v1alpha1.Plugin"
POD = nri.PodSandbox(id="s1")


class Hooks:
    def __init__(self):
        self.calls, self.error, self.time_left_s = [], None, None

    def synchronize(self, pods, containers):
        self.calls.append(([pod.id for pod in pods], [one.id for one in containers]))

    async def sandbox_event(self, event, pod):
        self.calls.append((event, pod.id))
        self.time_left_s = context.remaining_s()
        if self.error:
            raise self.error

    async def create_container(self, pod, container):
        return nri.CreateContainerResponse(adjust={"env": [{"key": "ID", "value": pod.id}]})


class Runtime:
    def __init__(self):
        self.hooks, self.reports, self.dialled = Hooks(), asyncio.Queue(), asyncio.Queue()
        self.writer = None

    async def accept(self):
        if self.writer:
            self.writer.close()
        self.reader, self.writer = await self.dialled.get()
        self.decoder, self.streams = framing.Decoder(), itertools.count(1, 2)
        return ttrpc.Request.FromString((await self.read()).body)

    async def read(self):
        while data := await self.reader.read(2**16):
            for message in self.decoder.feed(data):
                return message
        raise EOFError

    def send(self, body):
        self.writer.write(framing.encode(1, stream := next(self.streams), framing.REQUEST, body))
        return stream

    async def exchange(self, body):
        stream, answer = self.send(body), await self.read()
        assert (answer.channel, answer.stream, answer.kind) == (1, stream, framing.RESPONSE)
        return ttrpc.Response.FromString(answer.body)

    async def call(self, method, request, **more):
        return await self.exchange(envelope(method, request.SerializeToString(), **more))

    async def handshake(self):
        await self.accept()
        await self.call("Configure", nri.ConfigureRequest(runtime_name="r", runtime_version="1"))
        await self.call("Synchronize", nri.SynchronizeRequest())
        assert await self.reports.get() == (True, "r 1")
        self.hooks.calls.clear()


def envelope(method, payload, service=PLUGIN, **more):
    return ttrpc.Request(
        service=service, method=method, payload=payload, **more
    ).SerializeToString()


@pytest.fixture
async def runtime():
    runtime = Runtime()
    with tempfile.TemporaryDirectory() as folder:  # pytest's paths are too long for a socket
        path = Path(folder, "nri.sock")
        link = NriConnection(
            path, runtime.hooks, lambda *report: runtime.reports.put_nowait(report)
        )
        task = asyncio.create_task(link.run())
        assert "has NRI turned on" in (await runtime.reports.get())[1]
        server = await asyncio.start_unix_server(
            lambda *ends: runtime.dialled.put_nowait(ends), path
        )
        while runtime.dialled.empty():
            await asyncio.sleep(0.01)
        while not runtime.reports.empty():
            runtime.reports.get_nowait()
        yield runtime
        assert not task.done()
        task.cancel()
        server.close()
        runtime.writer.close()


async def test_it_registers_under_dranets_name_and_asks_for_four_events(runtime):
    call = await runtime.accept()
    who = nri.RegisterPluginRequest.FromString(call.payload)
    assert (call.method, who.plugin_name, who.plugin_idx) == ("RegisterPlugin", "dra.net", "00")
    assert (await runtime.call("Configure", nri.ConfigureRequest())).payload == b"\x10\x0f"


async def test_a_lost_connection_and_the_next_attempt_are_counted_under_dranets_names(runtime):
    def counts():
        pattern = r"(?m)^dranet_driver_nri_plugin_{}_total (.+)"
        names, page = ("disconnects", "reconnect_attempts"), metrics.render()
        return [float(re.findall(pattern.format(name), page)[0]) for name in names]

    await runtime.handshake()
    before = counts()
    await runtime.accept()
    assert counts() == [count + 1 for count in before]


async def test_a_split_synchronize_is_heard_once_and_whole(runtime):
    await runtime.accept()
    first = await runtime.call("Synchronize", nri.SynchronizeRequest(pods=[POD], more=True))
    assert nri.SynchronizeResponse.FromString(first.payload).more
    assert runtime.reports.empty()

    rest = nri.SynchronizeRequest(pods=[{"id": "s2"}], containers=[{"id": "c"}])
    assert (await runtime.call("Synchronize", rest)).payload == b""
    assert runtime.hooks.calls == [(["s1", "s2"], ["c"])]


async def test_both_forms_of_an_event_reach_the_same_hook(runtime):
    await runtime.handshake()
    for event, method in enumerate(["RunPodSandbox", "StopPodSandbox", "RemovePodSandbox"], 1):
        await runtime.call(method, nri.PodSandboxRequest(pod=POD))
        await runtime.call("StateChange", nri.StateChangeEvent(event=event, pod=POD))
    await runtime.call("StateChange", nri.StateChangeEvent(event=6, pod=POD))
    assert runtime.hooks.calls == [(event, "s1") for event in (1, 1, 2, 2, 3, 3)]


async def test_a_hook_must_answer_well_inside_the_runtimes_limit(runtime):
    await runtime.handshake()
    await runtime.call("RunPodSandbox", nri.PodSandboxRequest(pod=POD), timeout_nano=500_000_000)
    assert runtime.hooks.time_left_s <= 0.35


@pytest.mark.parametrize("error", [Refused(Code.FAILED, "x" * 9000), KeyError("x" * 9000)])
async def test_a_refusal_or_a_fault_fails_the_call_with_its_text(runtime, error):
    await runtime.handshake()
    runtime.hooks.error = error
    answer = await runtime.call("RunPodSandbox", nri.PodSandboxRequest(pod=POD))
    assert answer.status.code == 2
    assert "x" * 9000 in answer.status.message


async def test_bad_calls_are_logged_and_refused_and_the_connection_lives(runtime, caplog):
    await runtime.handshake()
    bad = {
        envelope("StartContainer", b""): 12,
        envelope("Configure", b"", service="other"): 12,
        envelope("RunPodSandbox", b"\xff\xff"): 3,
        b"\xff\xff": 3,
        bytes(framing.MAX_BODY_BYTES + 1): 8,
    }
    assert [(await runtime.exchange(body)).status.code for body in bad] == list(bad.values())
    assert "malformed NRI call" in caplog.text

    good = envelope("CreateContainer", nri.CreateContainerRequest(pod=POD).SerializeToString())
    dice = random.Random(1)
    for _ in range(300):
        damaged = bytearray(good)
        damaged[dice.randrange(len(good))] = dice.randrange(256)
        assert (await runtime.exchange(bytes(damaged))).status.code in (0, 3, 12)
    answer = nri.CreateContainerResponse.FromString((await runtime.exchange(good)).payload)
    assert answer.adjust.env[0].value == "s1"


async def test_it_dials_again_after_a_hang_up_or_an_oversized_frame(runtime):
    await runtime.handshake()
    runtime.writer.close()
    assert await runtime.reports.get() == (False, "r 1 closed the NRI connection")
    await runtime.handshake()
    runtime.writer.write(struct.pack(">II", 1, 2**31))
    assert "a frame of 2147483648 bytes" in (await runtime.reports.get())[1]
    await runtime.handshake()


async def test_a_call_that_the_runtime_gave_up_is_not_acted_on(runtime):
    await runtime.handshake()
    runtime.send(envelope("RunPodSandbox", nri.PodSandboxRequest(pod=POD).SerializeToString()))
    runtime.writer.write_eof()
    assert not (await runtime.reports.get())[0]
    assert runtime.hooks.calls == []


async def test_it_dials_again_if_synchronize_was_answered_late(runtime):
    await runtime.accept()
    await runtime.call("Configure", nri.ConfigureRequest(request_timeout=1))
    await asyncio.sleep(0.002)
    with pytest.raises(EOFError):
        await runtime.call("Synchronize", nri.SynchronizeRequest())
    assert "too late" in (await runtime.reports.get())[1]
    await runtime.handshake()


async def test_the_time_that_the_runtime_takes_to_make_its_list_is_not_lateness(runtime):
    await runtime.accept()
    await runtime.call("Configure", nri.ConfigureRequest(request_timeout=5000))
    await asyncio.sleep(5)  # The list takes as long as the timeout.
    await runtime.call("Synchronize", nri.SynchronizeRequest())
    assert await runtime.reports.get() == (True, "the runtime")


@pytest.mark.parametrize("cause", ["a frozen plugin", "a pause in a call", "a pause between parts"])
async def test_the_time_since_synchronize_began_to_come_is_lateness(runtime, cause):
    await runtime.accept()
    await runtime.call("Configure", nri.ConfigureRequest(request_timeout=500))
    call = framing.encode(1, 99, framing.REQUEST, envelope("Synchronize", b""))
    if cause == "a frozen plugin":
        await asyncio.sleep(0.5)
        runtime.writer.write(call)
        time.sleep(0.5)
    elif cause == "a pause in a call":
        runtime.writer.write(call[:10])
        await asyncio.sleep(0.5)
        runtime.writer.write(call[10:])
    else:
        await runtime.call("Synchronize", nri.SynchronizeRequest(more=True))
        await asyncio.sleep(0.5)
        runtime.writer.write(call)
    assert "too late" in (await runtime.reports.get())[1]


async def test_a_handshake_that_timed_out_is_given_longer_the_next_time(runtime, monkeypatch):
    await runtime.handshake()
    monkeypatch.setattr(connection, "_HANDSHAKES", Backoff(0.01, 60, 6000))
    await runtime.accept()
    assert "closed" in (await runtime.reports.get())[1]
    assert "did not finish the NRI handshake" in (await runtime.reports.get())[1]

    await runtime.accept()
    await runtime.call("Configure", nri.ConfigureRequest(request_timeout=60_000))
    await asyncio.sleep(0.05)
    await runtime.call("Synchronize", nri.SynchronizeRequest())

    assert await runtime.reports.get() == (True, "the runtime")


async def test_a_refused_registration_is_reported_with_its_cause(runtime):
    await runtime.accept()
    refusal = ttrpc.Response(status={"code": 2, "message": "bad index"}).SerializeToString()
    runtime.writer.write(framing.encode(2, 1, framing.RESPONSE, refusal))
    assert "refused the plugin: bad index" in (await runtime.reports.get())[1]


@pytest.mark.parametrize("hangs_up", [False, True])
async def test_a_listing_goes_by_another_name_and_gives_all_or_nothing(hangs_up):
    runtime, pod = Runtime(), nri.PodSandbox(id="s1", uid="u1")
    exited = {"pod_sandbox_id": "s1", "state": nri.CONTAINER_STOPPED}
    created = {"pod_sandbox_id": "s2", "state": nri.CONTAINER_CREATED}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "nri.sock")
        with pytest.raises(Refused, match="can't list"):
            await list_sandboxes(path, "containerd 1.7.16")
        server = await asyncio.start_unix_server(
            lambda *ends: runtime.dialled.put_nowait(ends), path
        )
        listing = asyncio.create_task(list_sandboxes(path, "containerd 1.7.16"))
        who = nri.RegisterPluginRequest.FromString((await runtime.accept()).payload)
        assert who.plugin_name == "nicbus-listing"
        await runtime.call("Configure", nri.ConfigureRequest())
        first = nri.SynchronizeRequest(pods=[pod], containers=[exited, created], more=True)
        await runtime.call("Synchronize", first)
        if not hangs_up:
            rest = [{"id": "s2", "uid": "u2"}, {"id": "s3", "uid": "u3", "pid": 7}]
            await runtime.call("Synchronize", nri.SynchronizeRequest(pods=rest))
        runtime.writer.close()
        server.close()

        if hangs_up:
            with pytest.raises(Refused, match="closed the connection"):
                await listing
        else:
            assert [one.may_run for one in await listing] == [False, True, True]


@pytest.mark.parametrize("version", ["1.7.2", "v1.7.15", "1.7.13~ds1"])
async def test_a_containerd_that_a_handshake_can_deadlock_is_not_asked_again(version, caplog):
    with pytest.raises(Refused, match="not safe"):
        await list_sandboxes(Path("nri.sock"), f"containerd {version}")
    assert "use 1.7.16 or later" in caplog.text
