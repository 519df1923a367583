"""The socket for --bind-address."""

import os
import socket

from nicbus.base.errors import Fatal


def parse_address(address: str) -> tuple[str | None, int]:
    """As Go writes it: :9177, 127.0.0.1:9177 or [::1]:9177. No host means every address."""
    host, colon, port = address.rpartition(":")
    if not (colon and port.isascii() and port.isdecimal() and len(port) < 6 and int(port) < 65536):
        raise Fatal(f"--bind-address is {address!r}: write it like :9177 or 127.0.0.1:9177")
    return host.removeprefix("[").removesuffix("]") or None, int(port)


def listen(host: str | None, port: int) -> socket.socket:
    """One socket for both families: given two, uvloop is silent when only one of them binds."""
    if host in (None, "::") and socket.has_dualstack_ipv6():
        return socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)
    family = socket.AF_INET6 if ":" in (host or "") else socket.AF_INET
    return socket.create_server((host or "", port), family=family)


def cannot_bind(address: str, error: Exception) -> str:
    number = getattr(error, "errno", None) or 0
    cause = os.strerror(number).lower() if number > 0 else error
    return f"--bind-address {address} can't be bound: {cause}"
