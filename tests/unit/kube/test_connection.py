"""How the API server is reached: certificates, their rotation, and proxies. All on loopback."""

import asyncio
import base64
import contextlib
import os
import ssl
from types import SimpleNamespace

import pytest

from nicbus.base.errors import Fatal
from nicbus.kube import proxy
from nicbus.kube.errors import ApiError
from nicbus.providers.address import Address
from nicbus.providers.answers import Unreachable
from nicbus.providers.http import Http
from tests.support.socks import socks_proxy
from tests.support.tls_server import NAME, Certificate, Server


@pytest.fixture(autouse=True)
def strict_defaults_and_no_proxy(monkeypatch):
    """Gives every Python the strictness of 3.13."""
    create = ssl.create_default_context

    def create_strict(*args, **options):
        context = create(*args, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", create_strict)
    for name in [name for name in os.environ if name.upper().endswith("_PROXY")]:
        monkeypatch.delenv(name)


@pytest.fixture
async def server(tmp_path):
    async with Server(tmp_path).serving() as server:
        yield server


@pytest.fixture
async def tunnel(server):
    """A proxy that leads to `server`, whatever is asked for, if the password is `secret`."""
    targets = []

    async def copy(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)

    async def serve(reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        targets.append(head.split()[1].decode())
        if base64.b64encode(b"me:secret") not in head:
            writer.write(b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n")
            writer.close()
            return
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", server.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as listener:
        port = listener.sockets[0].getsockname()[1]
        yield SimpleNamespace(targets=targets, address=f"127.0.0.1:{port}")


async def who(api):
    return await api.get("/", type=str)


async def test_a_ca_that_strict_verification_refuses_is_accepted(server):
    strict = ssl.create_default_context(cafile=server.folder / "ca.crt")
    with pytest.raises(ssl.SSLCertVerificationError, match=r"(?i)key (identifier|usage)"):
        await asyncio.open_connection("127.0.0.1", server.port, ssl=strict)
    async with await server.connect() as api:
        assert await who(api) == "anonymous"


async def test_an_intermediate_may_be_the_only_ca_that_is_trusted(server):
    intermediate = Certificate("intermediate", server.ca, is_ca=True)
    server.certify_by(intermediate)
    server.write("ca.crt", intermediate.pem)
    async with await server.connect() as api:
        assert await who(api) == "anonymous"


async def test_the_chain_and_the_name_are_verified_unless_the_kubeconfig_says_not_to(server):
    async with await server.connect(tls_server_name="other.test") as api:
        with pytest.raises(ApiError, match=r"TLS failed: .*mismatch"):
            await who(api)
    server.certify_by(Certificate("ca", is_ca=True))
    async with await server.connect() as api:
        with pytest.raises(ApiError, match=r"TLS failed: .*verify failed"):
            await who(api)
    async with await server.connect(
        insecure_skip_tls_verify=True, certificate_authority=None
    ) as api:
        assert await who(api) == "anonymous"


@pytest.mark.parametrize("place", ["its own file", "the kubeconfig"])
async def test_a_new_ca_is_trusted_with_no_restart(server, place):
    async with await server.connect() as api:
        server.certify_by(new := Certificate("new", is_ca=True))
        with pytest.raises(ApiError, match="TLS failed"):
            await who(api)
        if place == "the kubeconfig":
            data = base64.b64encode(new.pem).decode()
            server.configure(certificate_authority=None, certificate_authority_data=data)
        else:
            server.write("ca.crt", new.pem)
        assert await who(api) == "anonymous"


async def test_a_new_client_certificate_is_used_once_its_key_is_there_too(server):
    first, second = Certificate("first", server.ca), Certificate("second", server.ca)
    server.write("own.crt", first.pem)
    server.write("own.key", first.key_pem)
    user = {"client-certificate": "own.crt", "client-key": "own.key"}
    async with await server.connect(user) as api:
        assert await who(api) == "first"
        server.write("own.crt", second.pem)
        assert await who(api) == "first"
        (server.folder / "own.key").unlink()
        assert await who(api) == "first"
        server.write("own.key", second.key_pem)
        assert await who(api) == "second"


async def test_another_servers_credentials_are_not_taken(server, caplog):
    async with await server.connect() as api:
        server.write("other.crt", Certificate("other", is_ca=True).pem)
        server.configure(server="https://127.0.0.1:1", certificate_authority="other.crt")
        assert await who(api) == "anonymous"
    assert "takes a restart" in caplog.text


async def test_a_webhooks_ca_may_be_as_plain_and_may_change_too(server, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(server.folder / "ca.crt"))
    server.certify_by(new := Certificate("new", is_ca=True))
    http = Http(Address(server.url, server.url), 10)
    try:
        with pytest.raises(Unreachable, match="not trusted"):
            await http.call("GET", "/")
        server.write("ca.crt", new.pem)
        assert (await http.call("GET", "/")).json(str) == "anonymous"
    finally:
        await http.close()


async def test_the_environments_proxy_is_used_but_not_for_loopback(server, tunnel, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"me:secret@{tunnel.address}")
    for url in (server.url, f"https://{NAME}:6443"):
        async with await server.connect(server=url) as api:
            assert await who(api) == "anonymous"
    assert tunnel.targets == [f"{NAME}:6443"]


async def test_the_kubeconfigs_proxy_is_used_whatever_no_proxy_says(server, tunnel, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "*")
    async with await server.connect(proxy_url=f"http://me:secret@{tunnel.address}") as api:
        assert await who(api) == "anonymous"
    assert tunnel.targets == [f"127.0.0.1:{server.port}"]


async def test_a_proxy_that_refuses_or_cant_be_used_is_named_without_its_password(server, tunnel):
    async with await server.connect(proxy_url=f"http://me:wrong@{tunnel.address}") as api:
        with pytest.raises(
            ApiError, match=f"through http://{tunnel.address}: the proxy answered 407$"
        ):
            await who(api)
    with pytest.raises(Fatal, match="reached: proxy-url is not the address of an http://"):
        await server.connect(proxy_url=f"socks4://me:secret@{tunnel.address}")


async def test_a_socks_proxy_that_refuses_or_is_away_is_named_without_its_password(server):
    async with socks_proxy(server.port) as socks:
        url = f"socks5://me:wrong@{socks.address}"
        async with await server.connect(proxy_url=url) as api:
            with pytest.raises(ApiError, match=f"socks5://{socks.address}: the proxy answered: "):
                await who(api)
    async with await server.connect(proxy_url=url) as api:
        with pytest.raises(ApiError, match="no connection to the proxy") as failure:
            await who(api)
    assert "wrong" not in str(failure.value)


@pytest.mark.parametrize(
    ("host", "exempting", "others"),
    [
        (
            "192.0.2.1",
            ["*", "192.0.2.0/24", "a, 192.0.2.9/24", "192.0.2.1", "192.0.2.1:443"],
            ["", "192.0.2.128/25", "192.0.2.1:80", ".2.1", "::/0", "192.0.2.0/99"],
        ),
        (
            "[2001:db8::1]:6443",
            ["2001:db8::/32", "2001:DB8:0::1", "[2001:db8::1]:6443"],
            ["0.0.0.0/0", "[2001:db8::1]:443"],
        ),
        (
            "api.a.test",
            ["a.test", ".a.test", "*.a.test", "API.a.test", "a.test:443"],
            [",", ":443", "pi.a.test", ".api.a.test", "a.test:80", "0.0.0.0/0"],
        ),
        ("localhost", [""], []),
        ("127.0.0.2", [""], []),
        ("[::1]", [""], []),
    ],
)
def test_no_proxy_is_read_as_go_reads_it(host, exempting, others):
    def is_direct(no_proxy):
        environ = {"https_proxy": "proxy.test:3128", "no_proxy": no_proxy}
        return proxy.choose(f"https://{host}", None, environ) is None

    assert list(filter(is_direct, exempting + others)) == exempting


def test_the_variable_follows_the_scheme_and_upper_case_comes_first():
    environ = {"HTTPS_PROXY": "https://upper.test", "https_proxy": "lower.test"}
    assert str(proxy.choose("https://a.test", None, environ)) == "https://upper.test"
    assert proxy.choose("http://a.test", None, environ) is None
    assert proxy.choose("https://a.test", None, {"HTTP_PROXY": "plain.test"}) is None
