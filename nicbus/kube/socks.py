"""Connections by way of a SOCKS 5 proxy, which resolves the server's name, as with Go's client.

aiohttp-socks would check the certificate against that name, and not a kubeconfig's tls-server-name.
"""

import asyncio
import socket
from typing import Any

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from python_socks import ProxyConnectionError, ProxyError, ProxyType
from python_socks.async_.asyncio import Proxy
from yarl import URL

_USUAL_PORT = 1080


class _LeftToTheProxy(AbstractResolver):
    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        return [ResolveResult(hostname=host, host=host, port=port, family=family, proto=0, flags=0)]

    async def close(self) -> None:
        pass


class SocksConnector(aiohttp.TCPConnector):
    def __init__(self, proxy: URL, limit: int) -> None:
        super().__init__(limit=limit, resolver=_LeftToTheProxy())
        self._proxy = proxy

    async def _wrap_create_connection(
        self,
        *args: Any,
        addr_infos: Any,
        req: aiohttp.ClientRequest,
        timeout: aiohttp.ClientTimeout,
        client_error: type[Exception] = aiohttp.ClientConnectorError,
        **options: Any,
    ) -> Any:
        url, (host, port) = self._proxy, addr_infos[0][4][:2]
        proxy_port = url.port or _USUAL_PORT
        proxy = Proxy(ProxyType.SOCKS5, url.host or "", proxy_port, url.user, url.password, True)
        try:
            tunnel = await proxy.connect(host, port)
        except ProxyConnectionError:
            raise OSError("no connection to the proxy could be made") from None
        except ProxyError as error:
            raise OSError(f"the proxy answered: {error}") from None
        return await asyncio.get_running_loop().create_connection(*args, **options, sock=tunnel)
