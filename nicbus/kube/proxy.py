"""Which proxy leads to the API server, by the rules of Go's client.

aiohttp's own reading of the environment knows no CIDR, and sends loopback to the proxy too.
"""

import ipaddress
from collections.abc import Mapping

from yarl import URL

_Address = ipaddress.IPv4Address | ipaddress.IPv6Address


#: @variable HTTPS_PROXY: An `http://`, `https://`, `socks5://` or `socks5h://` proxy for the API
#: server. Loopback addresses and `localhost` never go through it.
#: @variable NO_PROXY: Exceptions to `HTTPS_PROXY`, with commas between them: `*`, CIDRs, addresses,
#: `example.com` with the names below it, or `.example.com` for only those names. An address or a
#: name may have a port.
def choose(server: str, proxy_url: str | None, environ: Mapping[str, str]) -> URL | None:
    """The kubeconfig's `proxy_url` holds whatever the environment says. Raises ValueError."""
    if proxy_url:
        return _parse("proxy-url", proxy_url)

    def variable(name: str) -> str:
        return environ.get(name) or environ.get(name.lower(), "")

    url = URL(server)
    name = f"{url.scheme.upper()}_PROXY"
    if not variable(name) or _is_exempt(url, variable("NO_PROXY")):
        return None
    return _parse(name, variable(name))


def _parse(source: str, text: str) -> URL:
    """The error leaves the text out, as it may have a password."""
    try:
        url = URL(text if "://" in text else f"http://{text}")
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https", "socks5", "socks5h") or not url.host:
        raise ValueError(f"{source} is not the address of an http://, https:// or socks5:// proxy")
    return url


def _address(text: str) -> _Address | None:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _is_exempt(server: URL, no_proxy: str) -> bool:
    host = server.raw_host or ""
    address = _address(host)
    if host == "localhost" or (address and address.is_loopback):
        return True
    entries = (entry.strip() for entry in no_proxy.lower().split(","))
    return any(_matches(entry, address or host, server.port) for entry in entries)


def _matches(entry: str, host: _Address | str, port: int | None) -> bool:
    if entry == "*":
        return True
    if "/" in entry:
        try:
            return not isinstance(host, str) and host in ipaddress.ip_network(entry, strict=False)
        except ValueError:
            return False
    if entry.count(":") == 1 or "]:" in entry:
        entry, _, only_port = entry.rpartition(":")
        if only_port not in ("", str(port)):
            return False
    if not isinstance(host, str):
        return host == _address(entry.strip("[]"))
    if entry.startswith((".", "*.")):  # Only the names below it.
        return host.endswith(entry.removeprefix("*"))
    return bool(entry) and f".{host}".endswith(f".{entry}")
