"""Where a provider listens."""

from typing import NamedTuple
from urllib.parse import unquote, urlsplit

# The size of sun_path, less its final zero.
MAX_SOCKET_PATH = 107


class Address(NamedTuple):
    base: str  # A call's path is appended to this.
    shown: str  # The URL without its user and password.
    host: str = ""
    port: int = 0
    socket_path: str = ""


def parse_address(url: str, source: str, *, unix: bool = False) -> Address:
    """Raises ValueError, naming `source`: the flag or variable that gave the URL."""
    forms = "http://host:port or https://host:port" + (" or unix:///path" if unix else "")
    try:
        parts = urlsplit(url)
        port = parts.port
        (parts.hostname or "").encode("idna")
    except ValueError as error:
        raise ValueError(f"{source} is not a URL ({error}): use {forms}") from None
    shown = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl().rstrip("/")
    if parts.query or parts.fragment:
        raise ValueError(f"{source} has a query or fragment: use {forms}")
    if unix and parts.scheme == "unix" and not parts.netloc and parts.path.startswith("/"):
        path = unquote(parts.path)
        if len(path.encode()) > MAX_SOCKET_PATH or "\0" in path:
            raise ValueError(f"{source} is {url!r}: use a path of at most {MAX_SOCKET_PATH} bytes")
        return Address("http://localhost", url, socket_path=path)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError(f"{source} is {shown!r}: use {forms}")
    port = port or (443 if parts.scheme == "https" else 80)
    return Address(parts.geturl().rstrip("/"), shown, parts.hostname, port)
