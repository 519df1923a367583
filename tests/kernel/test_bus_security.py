"""Who can and who can't command netagent, on a real nats-server with nicbus's config."""

import asyncio
import json

import msgspec
import pytest

from nicbus.bus import access, claim_subjects, client, credentials, subjects
from nicbus.bus import messages as m
from nicbus.bus.claim_messages import Attachments, Sync
from nicbus_cli.node import bus_init
from tests.support import Driver
from tests.support.bus_peers import ATTACH, PREPARE, Raw, Services, deadline, eventually

OUTSIDERS = ["tap", "publisher", "events"]
COMMANDS = [
    call.subject
    for call in (vars(subjects) | vars(claim_subjects)).values()
    if isinstance(call, subjects.Call) and call is not subjects.GET_INVENTORY
]
BODY = msgspec.json.encode(PREPARE)


@pytest.fixture
async def services(loopback_bus):
    async with Services(loopback_bus.dir).running() as services:
        yield services


async def assert_nothing_else_was_commanded(services):
    await services.ask(claim_subjects.ATTACH, ATTACH)
    assert services.commands == [ATTACH]


@pytest.mark.parametrize("login", [{"user": "", "pass": ""}, {"pass": ""}, {"pass": "guess"}])
async def test_a_client_with_no_password_or_a_wrong_one_is_refused(loopback_bus, login):
    async with Raw.open(loopback_bus.dir, "plugin", **login) as raw:
        assert "Authorization Violation" in raw.greeting


async def test_a_password_opens_no_other_user(loopback_bus):
    password = credentials.load(loopback_bus.dir, "tap").password
    async with Raw.open(loopback_bus.dir, "plugin", **{"pass": password}) as raw:
        assert "Authorization Violation" in raw.greeting


async def test_the_right_password_is_refused_without_tls(loopback_bus):
    login = {"user": "plugin", "pass": credentials.load(loopback_bus.dir, "plugin").password}
    reader, writer = await asyncio.open_connection("127.0.0.1", loopback_bus.port)
    writer.write(f"CONNECT {json.dumps(login)}\r\nPING\r\n".encode())
    assert b"PONG" not in await reader.read()
    writer.close()


@pytest.mark.parametrize("user", OUTSIDERS)
async def test_only_the_plugin_may_command_netagent(loopback_bus, services, user):
    async with Raw.open(loopback_bus.dir, user) as raw:
        for subject in [*COMMANDS, subjects.INVENTORY.subject, claim_subjects.ATTACHMENT.subject]:
            said = await raw.publish(subject, BODY, f"_INBOX.{user}.1", deadline())
            assert f'Permissions Violation for Publish to "{subject}"' in said
    await assert_nothing_else_was_commanded(services)


@pytest.mark.parametrize("user", OUTSIDERS)
async def test_an_answer_cannot_be_steered_into_a_command(loopback_bus, services, user):
    # An empty object would be a valid sync, and both a status and a stream's receipt are objects.
    allowed = "nicbus.status.plugin", "nicbus.failure.Probe"
    async with Raw.open(loopback_bus.dir, user) as raw:
        for subject in allowed:
            await raw.publish(subject, b"{}", claim_subjects.SYNC.subject, deadline())
    await assert_nothing_else_was_commanded(services)


@pytest.mark.parametrize("user", OUTSIDERS)
async def test_nobody_else_may_make_a_stream_or_a_consumer(loopback_bus, user):
    async with Raw.open(loopback_bus.dir, user) as raw:
        for subject in (
            access.CREATE_STREAM,
            access.CREATE_CONSUMER,
            "$JS.API.STREAM.CREATE.OTHER",
            "$JS.API.STREAM.UPDATE.FAILURES",
            "$JS.API.STREAM.DELETE.FAILURES",
            "$JS.API.CONSUMER.CREATE.FAILURES",
            "$JS.API.CONSUMER.CREATE.FAILURES.events",
            "$JS.API.DIRECT.GET.FAILURES",
        ):
            assert "Permissions Violation" in await raw.publish(subject, b"{}", f"_INBOX.{user}.1")


async def test_a_command_stored_as_a_failure_and_pulled_into_netagent_is_dropped(
    loopback_bus, services, caplog
):
    async with Raw.open(loopback_bus.dir, "events") as raw:
        async with asyncio.timeout(30):
            while "it was delivered to nicbus.claim.prepare" not in caplog.text:
                await raw.publish("nicbus.failure.Probe", BODY, headers=deadline())
                await raw.publish(access.PULL_FAILURES, b"1", claim_subjects.PREPARE.subject)
                await asyncio.sleep(0.05)
    await assert_nothing_else_was_commanded(services)


async def test_the_tap_cannot_answer_a_request_nor_have_a_status_pass_for_the_answer(
    loopback_bus, services, caplog
):
    services.may_answer.clear()
    services.answers[claim_subjects.PREPARE] = m.Refused(m.Code.INVALID, "netagent's own answer")
    async with Raw.open(loopback_bus.dir, "tap") as raw:
        await raw.subscribe(claim_subjects.PREPARE.subject)
        asking = asyncio.create_task(services.ask(claim_subjects.PREPARE, PREPARE))
        inbox = (await raw.reader.readline()).split()[3].decode()
        assert "Permissions Violation" in await raw.publish(inbox, b'{"result":{}}')
        await raw.publish("nicbus.status.netagent", b"{}", inbox, deadline())
    await eventually(lambda: "its sender's inbox" in caplog.text)
    services.may_answer.set()
    with pytest.raises(m.Refused, match="netagent's own answer"):
        await asking


@pytest.mark.parametrize("user", ["publisher", "events"])
async def test_a_service_cannot_listen_to_commands_or_to_the_plugins_inbox(loopback_bus, user):
    async with Raw.open(loopback_bus.dir, user) as raw:
        for subject in (claim_subjects.PREPARE.subject, "nicbus.>", "_INBOX.plugin.>", ">"):
            assert "Permissions Violation for Subscription" in await raw.subscribe(subject)


async def test_a_server_with_another_certificate_gets_neither_a_password_nor_obedience(
    loopback_bus, services
):
    # The same passwords and port: only the certificate tells it from the real one.
    certificate, key = bus_init.make_certificate()
    (loopback_bus.dir / "server/server.crt").write_bytes(certificate)
    (loopback_bus.dir / "server/server.key").write_bytes(key)
    loopback_bus.restart()
    netagent = services["netagent"].bus
    await eventually(lambda: "CERTIFICATE_VERIFY_FAILED" in netagent.last_error)
    assert not netagent.connected.is_set()

    bus_init.initialise(loopback_bus.dir, loopback_bus.port)
    loopback_bus.restart()
    await services.connected()
    await assert_nothing_else_was_commanded(services)


def test_netagent_itself_refuses_a_server_that_took_the_port_first(host):
    host.run("nicbus", "bus-init")
    host.run("nicbus", "bus-init", "--bus-dir=/run/impostor")
    impostor = host.spawn("nats-server", "--config=/run/impostor/server/nats.conf", "--trace")
    impostor.wait_output("Server is ready")
    Driver(host).start("netagent")["netagent"].wait_output("CERTIFICATE_VERIFY_FAILED")
    assert "CONNECT" not in impostor.wait_output("TLS handshake error")


@pytest.mark.parametrize(
    ("data", "headers", "logged"),
    [
        (b"{not json", deadline(3600), "malformed"),
        (b"", deadline(3600), "truncated"),
        (b'{"claim": 7}', deadline(3600), "Expected `object`"),
        (b'{"claim": {"name": "\xff"}}', deadline(3600), "UTF-8"),
        (b'{"x": ' + b"[" * 100_000, deadline(3600), "recursion"),
        (BODY, {}, "needs a Nicbus-Deadline"),
        (BODY, {subjects.DEADLINE_HEADER: "inf"}, "needs a Nicbus-Deadline"),
        (BODY, deadline(-1), "stopped waiting"),
    ],
    ids=["text", "empty", "type", "bytes", "deep", "no-deadline", "endless", "expired"],
)
async def test_a_bad_message_is_logged_and_dropped(
    loopback_bus, services, caplog, data, headers, logged
):
    async with Raw.open(loopback_bus.dir, "plugin") as raw:
        await raw.publish(claim_subjects.PREPARE.subject, data, "_INBOX.plugin.1", headers)
    await eventually(lambda: "dropped a message on nicbus.claim.prepare" in caplog.text)
    assert logged in caplog.text
    await assert_nothing_else_was_commanded(services)


async def test_an_oversized_message_is_refused_at_both_ends(loopback_bus, services):
    huge = Sync(sandbox_ids=("x" * access.MAX_PAYLOAD_BYTES,))
    with pytest.raises(m.Refused, match="too much for the bus"):
        await services.ask(claim_subjects.SYNC, huge)
    async with Raw.open(loopback_bus.dir, "plugin") as raw:
        raw.writer.write(f"PUB nicbus.pod.sync {access.MAX_PAYLOAD_BYTES + 1}\r\n".encode())
        assert "Maximum Payload Violation" in await raw.settle()
    loopback_bus.server.wait_output("maximum payload exceeded")
    await assert_nothing_else_was_commanded(services)


async def test_a_subject_that_is_not_text_does_not_deafen_netagent_for_good(
    loopback_bus, monkeypatch, caplog
):
    monkeypatch.setattr(client, "PING_INTERVAL_S", 0.5)
    async with Services(loopback_bus.dir).running() as services:
        connections = []
        services["netagent"].bus.on_connect(lambda: connections.append(1))
        async with Raw.open(loopback_bus.dir, "tap") as raw:
            await raw.publish("nicbus.status.netagent", b"{}", "_INBOX.tap.\udcff", deadline())
        await eventually(lambda: connections)
        await services.connected()
        await assert_nothing_else_was_commanded(services)


async def test_a_bus_that_dies_while_netagent_has_unsent_data_is_found_again(
    loopback_bus, monkeypatch
):
    monkeypatch.setattr(client, "PING_INTERVAL_S", 3600)  # So that no ping reveals it.
    async with Services(loopback_bus.dir).running() as services:
        bus, connections = services["netagent"].bus, []
        bus.on_connect(lambda: connections.append(1))
        doomed = bus.client
        loopback_bus.restart()
        while doomed.is_connected:
            await doomed.publish(subjects.INVENTORY.subject, b"{}")
            await asyncio.sleep(0)
        await eventually(lambda: connections)
        await services.connected()
        assert await services.ask(claim_subjects.SYNC, Sync()) == Attachments()


async def test_a_reader_that_stalls_is_cut_off_and_the_others_go_on(loopback_bus, services):
    large = Sync(sandbox_ids=("x" * 2**20,))
    async with Raw.open(loopback_bus.dir, "tap") as raw:
        await raw.subscribe("nicbus.>")
        raw.writer.transport.pause_reading()
        async with asyncio.timeout(60):
            while "Slow Consumer" not in loopback_bus.server.output():
                assert await services.ask(claim_subjects.SYNC, large) == Attachments()
    assert await services.ask(claim_subjects.SYNC, Sync()) == Attachments()


@pytest.mark.parametrize("turns", range(4))
async def test_a_request_can_be_cancelled_at_any_point(services, turns):
    services.may_answer.clear()
    large = Sync(sandbox_ids=("x" * 3 * 2**20,))  # Enough to make the library wait for a flush.
    asking = asyncio.create_task(services.ask(claim_subjects.SYNC, large, timeout_s=0.5))
    for _ in range(turns):
        await asyncio.sleep(0)
    asking.cancel()
    with pytest.raises(asyncio.CancelledError):
        await asking
