"""Each kubeconfig is given to the lab's kubectl and to nicbus, and both must do the same with it.

The servers are on loopback. They answer with what they were told of the client.
"""

import asyncio
import base64
import json
import os
import pty
import sys
import time

import pytest
from aiohttp import web

from nicbus_lab import cache
from tests.support.socks import socks_proxy
from tests.support.tls_server import NAME, Certificate, Server

V1 = "client.authentication.k8s.io/v1"
# What `nicbus get` does to connect.
ASK = """if True:
    import sys
    from nicbus_cli.cluster import command
    async def work(cluster, options):
        print((await cluster.api.exchange("GET", f"/{options.namespace}")).decode())
        await cluster.api.exchange("GET", "/again")
        return 0
    sys.exit(command.run(work, command.make_parser("get", "").parse_args(), "get"))
"""
PLUGIN = """#!/bin/sh
echo "$KUBERNETES_EXEC_INFO" >> "$HOME/asked"
case "$KUBERNETES_EXEC_INFO" in *'"interactive":'*true*) echo Code: >&2; read code;; esac
echo '{"apiVersion": "%s", "kind": "ExecCredential", "status": {"token": "'"$1$WORD$code"'"}}'
"""


class Telling(Server):
    async def answer(self, request):
        if request.path.startswith("/issuer"):
            return await self.as_issuer(request)
        peer = request.get_extra_info("peercert")
        headers = ((name.lower(), value) for name, value in request.headers.items())
        told = [pair for pair in headers if pair[0].startswith(("authorization", "impersonate"))]
        return web.json_response(
            {
                "path": request.path,
                "host": request.host,
                "headers": sorted(told),
                "certificate": peer and peer["subject"][0][0][1],
            }
        )

    async def as_issuer(self, request):
        if request.method == "GET":
            return web.json_response({"token_endpoint": f"{self.url}/issuer/token"})
        assert (await request.post())["refresh_token"] == "old"
        issued = {"id_token": jwt(2**33), "refresh_token": "new", "access_token": "x"}
        return web.json_response(issued)


def jwt(expires_at):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": int(expires_at)}).encode())
    return f"e30.{claims.decode().rstrip('=')}.x"


def encoded(data):
    return base64.b64encode(data).decode()


class Laptop:
    def __init__(self, home, server):
        self.home, self.server = home, server

    def config(self, name, user=None, *, current="a", context=None, **cluster):
        """A file with one cluster, user and context, all named `a`."""
        ca = {"certificate-authority-data": encoded(self.server.ca.pem)}
        content = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": current,
            "clusters": [{"name": "a", "cluster": {"server": self.server.url} | ca | cluster}],
            "users": [{"name": "a", "user": user or {"token": name}}],
            "contexts": [
                {"name": "a", "context": {"cluster": "a", "user": "a", **(context or {})}}
            ],
        }
        return self.write(name, json.dumps(content))

    def write(self, name, content):
        (path := self.home / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        path.chmod(0o700)
        return name

    async def run(self, argv, files, stdin=asyncio.subprocess.DEVNULL):
        inherited = {name: value for name, value in os.environ.items() if "PYTHON" in name}
        env = {"HOME": str(self.home), "PATH": "/usr/bin:/bin", "KUBECONFIG": ":".join(files)}
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *argv, env=inherited | env, cwd=self.home, stdin=stdin, stdout=pipe, stderr=pipe
        )
        printed, self.errors = await process.communicate()
        assert b"Traceback" not in self.errors
        return None if process.returncode else printed.decode()

    async def kubectl(self, *files, flags=(), **options):
        kubectl = cache.bin_dir() / "kubectl", *flags
        view = "config", "view", "--minify", "-o", "jsonpath={.contexts[0].context.namespace}"
        namespace = await self.run([*kubectl, *view], files) or "default"
        printed = await self.run([*kubectl, "get", "--raw", f"/{namespace}"], files, **options)
        return printed and json.loads(printed)

    async def nicbus(self, *files, flags=(), **options):
        printed = await self.run([sys.executable, "-c", ASK, *flags], files, **options)
        return printed and json.loads(printed)

    async def both(self, *files, **options):
        """What the server was told, or None if both refuse."""
        expected = await self.kubectl(*files, **options)
        assert await self.nicbus(*files, **options) == expected, self.errors
        return expected


@pytest.fixture
async def laptop(tmp_path):
    async with Telling(tmp_path).serving() as server:
        yield Laptop(tmp_path, server)


def token_in(told):
    return dict(told["headers"])["authorization"].removeprefix("Bearer ")


async def test_the_first_file_that_has_an_entry_decides_it_and_empty_files_count_for_nothing(
    laptop,
):
    first = laptop.config("first", context={"namespace": "team"}, current="")
    second = laptop.config("second", server="https://127.0.0.1:1")
    third = laptop.write("third", "current-context: other\nusers: null\n")
    told = await laptop.both("", "missing", laptop.write("empty", ""), first, second, third, first)
    assert (token_in(told), told["path"]) == ("first", "/team")


async def test_the_flag_goes_before_the_variable_and_that_before_the_home_folder(laptop):
    laptop.config(".kube/config", {"token": "home"})
    assert token_in(await laptop.both()) == "home"
    flags = [f"--kubeconfig={laptop.config('flag', current='gone')}", "--context=a"]
    assert token_in(await laptop.both(laptop.config("variable"), flags=flags)) == "flag"


async def test_relative_paths_start_at_their_own_entrys_file(laptop):
    own = Certificate("me", laptop.server.ca)
    for name, content in ("own.crt", own.pem), ("own.key", own.key_pem), ("token", "filed\n"):
        laptop.write(f"users/{name}", content)
    user = {"client-certificate": "own.crt", "client-key": "own.key", "tokenFile": "token"}
    users = {"users": [{"name": "a", "user": user | {"token": "inline"}}]}
    ca = {"certificate-authority-data": None, "certificate-authority": "../ca.crt"}
    files = laptop.write("users/config", json.dumps(users)), laptop.config("other/config", **ca)
    told = await laptop.both(*files)
    assert (token_in(told), told["certificate"]) == ("filed", "me")


async def test_a_user_may_act_as_another(laptop):
    user = {"username": "me", "password": "secret", "as": "tenant", "as-uid": "7"}
    user |= {"as-groups": ["a", "b"], "as-user-extra": {"example.com/why": ["x", "y"]}}
    told = await laptop.both(laptop.config("config", user))
    assert ["impersonate-user", "tenant"] in told["headers"]
    assert len(told["headers"]) == 7


async def test_nothing_secret_goes_to_a_server_without_tls(laptop):
    async with Telling(laptop.home).serving(with_tls=False) as plain:
        told = await laptop.both(laptop.config("config", server=plain.url))
    assert told["headers"] == []


async def test_a_scheme_may_be_in_capitals(laptop):
    told = await laptop.both(laptop.config("config", server=laptop.server.url.upper()))
    assert token_in(told) == "config"


async def test_a_socks_proxy_is_given_the_servers_name_and_tls_checks_the_other(laptop):
    async with socks_proxy(laptop.server.port) as socks:
        cluster = {"proxy-url": f"socks5://me:secret@{socks.address}", "tls-server-name": NAME}
        told = await laptop.both(laptop.config("config", server="https://localhost:1", **cluster))
    assert (token_in(told), set(socks.hosts)) == ("config", {"localhost"})


def with_plugin(laptop, version=V1, **more):
    laptop.write("team/bin/login", PLUGIN % V1)
    plugin = {"apiVersion": version, "command": "./bin/login", "interactiveMode": "IfAvailable"}
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "x"}}
    return laptop.config("team/config", {"exec": plugin | more}, extensions=[extension])


async def test_an_exec_plugin_is_found_beside_its_file_told_of_the_cluster_and_run_once(laptop):
    more = {"args": ["a"], "env": [{"name": "WORD", "value": "b"}], "provideClusterInfo": True}
    assert token_in(await laptop.both(with_plugin(laptop, **more))) == "ab"
    by_kubectl, by_nicbus = map(json.loads, (laptop.home / "asked").read_text().split("\n", 1))
    assert by_nicbus == by_kubectl
    assert by_nicbus["spec"]["cluster"]["config"] == {"audience": "x"}


async def test_an_exec_plugin_may_prompt_at_a_terminal(laptop):
    typed, terminal = pty.openpty()
    os.write(typed, b"1234\n1234\n")
    told = await laptop.both(with_plugin(laptop), stdin=terminal)
    os.close(typed), os.close(terminal)
    assert (token_in(told), laptop.errors) == ("1234", b"Code:\n")


async def test_an_id_token_that_ran_out_is_renewed_and_saved_for_the_other(laptop):
    settings = {
        "idp-issuer-url": f"{laptop.server.url}/issuer",
        "idp-certificate-authority-data": encoded(laptop.server.ca.pem),
        "client-id": "kubectl",
        "id-token": jwt(time.time() - 60),
        "refresh-token": "old",
    }
    file = laptop.config("config", {"auth-provider": {"name": "oidc", "config": settings}})
    told = await laptop.nicbus(file)
    assert (token_in(told), await laptop.kubectl(file)) == (jwt(2**33), told)
    assert "refresh-token: new" in (laptop.home / file).read_text()


async def test_text_that_looks_like_a_date_or_a_time_and_json_with_tabs_are_read(laptop):
    user = "users: [{name: a, user: {token: 12:34:56, as: 2024-13-45, as-uid: =}}]"
    content = json.loads((laptop.home / laptop.config("tabs")).read_text())
    files = laptop.write("user", user), laptop.write("tabs", json.dumps(content, indent="\t"))
    assert token_in(await laptop.both(*files)) == "12:34:56"


REFUSED = {
    "a CA that is not used": (
        lambda it: [it.config("a", **{"insecure-skip-tls-verify": True})],
        "both a certificate authority and insecure",
    ),
    "two CAs": (
        lambda it: [it.config("a", **{"certificate-authority": it.write("ca", it.server.ca.pem)})],
        "both certificate-authority and",
    ),
    "a manifest": (
        lambda it: [it.config("a"), it.write("b", "apiVersion: v1\nkind: Pod")],
        "b is no kubeconfig",
    ),
    "a broken file": (
        lambda it: [it.config("a"), it.write("b", "token: [hidden")],
        "b is not valid",
    ),
    "no such context": (lambda it: [it.config("a", current="gone")], "no context 'gone'"),
    "groups, no user": (lambda it: [it.config("a", {"as-groups": ["x"]})], "but no `as`"),
    "no terminal": (lambda it: [with_plugin(it, interactiveMode="Always")], "not a terminal"),
    "another version": (lambda it: [with_plugin(it, f"{V1}beta1")], "answered in"),
    "no plugin": (lambda it: [with_plugin(it, command="gone", installHint="Get it")], "Get it"),
}


@pytest.mark.parametrize("case", REFUSED)
async def test_what_kubectl_refuses_is_refused_with_the_cause(laptop, case):
    make, words = REFUSED[case]
    assert await laptop.both(*make(laptop)) is None
    assert words in laptop.errors.decode()
    assert b"hidden" not in laptop.errors
