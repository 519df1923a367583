"""The API client and the watch, against a scripted server: answers that a real one seldom gives."""

import asyncio
import json
import subprocess
import sys

import pytest
from aiohttp import web

from nicbus.base import context
from nicbus.base.errors import Fatal
from nicbus.kube import client
from nicbus.kube.credentials import load_configuration
from nicbus.kube.errors import ApiError, Backoff
from nicbus.kube.objects import Object
from nicbus.kube.quantity import parse_quantity
from nicbus.kube.watch import Watch
from nicbus.settings.model import Settings
from tests.support.tls_server import Server


def thing(name, version="1"):
    return {"metadata": {"name": name, "uid": name, "resourceVersion": version}}


def listing(version, *items):
    return web.json_response({"metadata": {"resourceVersion": version}, "items": items})


def stream(*events):
    lines = (json.dumps({"type": kind, "object": body}) + "\n" for kind, body in events)
    return web.Response(text="".join(lines))


class Script:
    """Gives its answers in turn. None, and the end of the script, is an answer that never ends."""

    def __init__(self):
        self.answers, self.requests = [], []
        self.ended = asyncio.Event()

    async def answer(self, request):
        self.requests.append(request)
        self.body = await request.read()
        if not self.answers:
            self.ended.set()
        elif (answer := self.answers.pop(0)) is not None:
            return answer
        await web.StreamResponse().prepare(request)
        return await asyncio.Future()

    def tokens(self):
        return [request.headers["Authorization"] for request in self.requests]


@pytest.fixture
async def script(tmp_path):
    script = Script()
    runner = web.ServerRunner(web.Server(script.answer, handler_cancellation=True))
    await runner.setup()
    server = Server(tmp_path)
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=server.tls).start()
    server.url = f"https://127.0.0.1:{runner.addresses[0][1]}"
    server.write("token", b"first\n")
    async with await server.connect({"tokenFile": "token"}) as script.api:
        yield script
    await runner.cleanup()


async def test_a_429_is_waited_out_unless_the_deadline_comes_first(script):
    def busy(seconds):
        return web.Response(status=429, text="Too many requests", headers={"Retry-After": seconds})

    script.answers = [busy("1"), web.json_response(thing("a")), busy("30")]
    assert (await script.api.get("/a", type=Object)).metadata.name == "a"
    with pytest.raises(ApiError, match="answered 429: Too many requests") as raised:
        await script.api.get("/a", type=Object)
    assert raised.value.transient
    assert Backoff().next_s(raised.value) > 30


async def test_the_token_is_read_again_after_a_401_and_when_it_is_old(
    script, tmp_path, monkeypatch
):
    script.answers = [web.Response(status=status, text="{}") for status in (401, 200, 401, 200)]
    (tmp_path / "token").write_text("second")
    await script.api.get("/a", type=client.Ignored)
    with pytest.raises(ApiError, match="401"):
        await script.api.get("/a", type=client.Ignored)
    (tmp_path / "token").write_text("third")
    monkeypatch.setattr(client, "TOKEN_LIFE_S", 0)
    await script.api.get("/a", type=client.Ignored)
    assert script.tokens() == [f"Bearer {each}" for each in ("first", "second", "second", "third")]


async def test_a_call_ends_with_its_callers_deadline_and_is_not_begun_after_it(script):
    with context.request(0.05):
        with pytest.raises(ApiError, match="did not answer in time") as raised:
            await script.api.get("/a", type=Object)
        await asyncio.sleep(max(context.remaining_s(), 0))
        with pytest.raises(ApiError, match="no time was left"):
            await script.api.get("/a", type=Object)
    assert raised.value.status == 0


async def test_bytes_are_exchanged_untouched_and_a_binary_refusal_is_readable(script):
    form = "application/vnd.kubernetes.protobuf"
    script.answers = [web.Response(body=b"\xff"), web.Response(status=422, body=b"\0\x12bad\xff")]
    assert await script.api.exchange("PUT", "/a", b"\0\xfe", accept=form, form=form) == b"\xff"
    assert (script.body, script.requests[0].headers["Accept"]) == (b"\0\xfe", form)
    with pytest.raises(ApiError, match=r"answered 422: bad$"):
        await script.api.exchange("GET", "/a", accept=form)


async def test_an_unreadable_answer_is_an_api_error(script):
    script.answers = [web.Response(text="<html>")]
    with pytest.raises(ApiError, match="can't be read"):
        await script.api.get("/a", type=Object)


async def test_a_watch_resumes_at_bookmarks_after_silence_and_lists_again_after_410(
    script, monkeypatch
):
    monkeypatch.setattr(client, "SILENCE_S", 0.1)
    script.answers = [
        web.Response(status=403, text="not yet"),
        listing("5", thing("a"), thing("b")),
        stream(("MODIFIED", thing("a", "6")), ("BOOKMARK", thing("", "9"))),
        None,
        stream(("ERROR", {"code": 410, "reason": "Expired"})),
        listing("20", thing("a", "6"), thing("c", "15")),
        stream(("DELETED", thing("c", "21"))),
    ]
    changes, states = [], []
    watch = Watch(
        script.api,
        "/things",
        Object,
        field_selector="spec.nodeName=n",
        on_change=lambda *pair: changes.append([each and each.metadata.name for each in pair]),
        on_state=lambda: states.append((watch.current.is_set(), watch.last_error[-7:])),
    )
    running = asyncio.create_task(watch.run())
    await script.ended.wait()
    running.cancel()

    assert changes == [[None, "a"], [None, "b"], ["a", "a"], ["b", None], [None, "c"], ["c", None]]
    assert list(watch.items) == ["a"]
    assert states == [(False, "not yet"), (True, ""), (True, "")]
    versions = [request.query.get("resourceVersion") for request in script.requests]
    assert versions == [None, None, "5", "9", "9", None, "20", "21"]
    assert {request.query["fieldSelector"] for request in script.requests} == {"spec.nodeName=n"}


def test_an_absent_server_is_tried_often_and_a_refusing_one_is_spared():
    backoff = Backoff()
    assert max(backoff.next_s(ApiError(0, "")) for _ in range(100)) <= 1.5
    assert [backoff.next_s(ApiError(403, "")) for _ in range(100)][-1] >= 15
    assert backoff.next_s(ApiError(0, "")) <= 1.5


@pytest.mark.parametrize("content", [None, "", "words", "{", "{}", "current-context: a"])
async def test_a_bad_kubeconfig_is_named_in_one_line(tmp_path, content):
    path = tmp_path / "config"
    if content is not None:
        path.write_text(content)
    with pytest.raises(Fatal, match=rf"^--kubeconfig {path} can't be used: .+$"):
        await client.connect(Settings(kubeconfig=str(path)))


async def test_outside_a_pod_the_error_asks_for_a_kubeconfig(monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    with pytest.raises(Fatal, match="no --kubeconfig was given"):
        await client.connect(Settings())


def test_the_librarys_models_are_loaded_only_for_whoever_asks_for_one(tmp_path):
    program = """
import asyncio, sys
from nicbus.base.imports import trim_libraries
trim_libraries()
from nicbus.kube.credentials import load_configuration
asyncio.run(load_configuration(sys.argv[1]))
print(0 < sum(name.startswith("kubernetes_asyncio") for name in sys.modules) < 25)
from kubernetes_asyncio.client import V1Pod
print(V1Pod(kind="Pod").kind)
"""
    server = Server(tmp_path)
    server.url = "https://127.0.0.1"
    server.configure()
    argv = [sys.executable, "-c", program, tmp_path / "kubeconfig"]
    assert subprocess.check_output(argv, text=True) == "True\nPod\n"


async def test_a_pods_service_account_is_read_anew_each_time(tmp_path, monkeypatch):
    from kubernetes_asyncio.config import incluster_config

    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "443")
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(tmp_path / "ca.crt"))
    server = Server(tmp_path)
    for token in ("first", "second"):
        server.write("token", f"{token}\n".encode())
        read = await load_configuration("")
        assert (read.host, read.ca) == ("https://[::1]:443", server.ca.pem)
        assert read.login.authorization == f"Bearer {token}"


@pytest.mark.parametrize(
    ("text", "value"),
    [("1G", 10**9), ("1.5Ki", 1536), ("1e3", 1000), ("2E", 2 * 10**18), ("100m", 1), (7, 7)],
)
def test_quantities_are_read_by_value(text, value):
    assert parse_quantity(text) == value


@pytest.mark.parametrize("text", ["", "G", "1K", "1 G", "1Gbit", "1e9999", "1.2.3", "1\n"])
def test_what_is_no_quantity_is_refused(text):
    with pytest.raises(ValueError, match="is not a quantity"):
        parse_quantity(text)
