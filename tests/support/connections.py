"""TCP connections between the lab's machines."""

import contextlib
import socket


@contextlib.contextmanager
def connection(client_machine, server_machine, address, port=2049):
    """Gives the client's socket."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with server_machine.entered():
        server = socket.create_server(("", port), family=family)
    with server:
        with client_machine.entered():
            client = socket.create_connection((address, port), 10)
        with client:
            yield client
