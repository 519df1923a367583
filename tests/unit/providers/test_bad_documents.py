"""Whatever stands in any place of any document, a service goes on and gets only what it can use."""

import contextlib

import pytest

from nicbus.config.check import finish
from nicbus.providers.address import parse_address
from nicbus.providers.answers import Identity, ProviderError, admit
from nicbus.providers.detect import make_cloud
from nicbus.settings.model import Settings
from tests.support.provider_servers import Alibaba, Aws, Azure, Gce, Oke
from tests.support.providers import nic

DEVICE = Identity.of(nic(driver="efa", ipv6_gateway="fe80::1"))
ODD = [None, True, 10**30, "", "\ud800", "x" * 70, "::", "255.255.255.255", [], [None], {}]


def variants(value):
    """The value with one part of it, or the whole, replaced."""
    yield from ODD
    if isinstance(value, dict):
        for key, item in value.items():
            yield from (value | {key: other} for other in variants(item))
    elif isinstance(value, list) and value:
        yield from ([other, *value[1:]] for other in variants(value[0]))


@pytest.mark.parametrize("kind", [Gce, Aws, Azure, Oke, Alibaba])
async def test_no_document_raises_anything_but_a_provider_error(serve, sysfs, kind):
    server = serve(kind())
    if hasattr(server, "add_nic"):
        more = {"ipv6": "2001:db8::4"} if kind is Azure else {"ipAliases": ["192.0.2.0/28"]}
        server.add_nic(DEVICE.mac, **more)
    endpoint = {kind.name: parse_address(server.url, "the stand-in")}
    cloud = make_cloud(kind.name, Settings(sysfs_root=sysfs), endpoint)

    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(cloud.http.close)
        for path, whole in list(server.documents.items()):
            for document in variants(whole):
                is_text = isinstance(document, str)
                server.documents[path] = (
                    document.encode(errors="surrogatepass") if is_text else document
                )
                with contextlib.suppress(ProviderError):
                    await cloud.fetch([])
                finish(cloud.config(DEVICE))
                for value in admit(cloud.attributes(DEVICE), []).values():
                    assert isinstance(value, int) or len(value.encode()) <= 64
            server.documents[path] = whole
