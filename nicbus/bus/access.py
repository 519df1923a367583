"""Who may use which subjects, and the server config that enforces it.

Whoever commands netagent is root on the node, so only the plugin may. Making a stream or a
consumer can route messages to any subject, so only the plugin and netagent may do that.
"""

import functools
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from nicbus.bus.subjects import FAILURE_CONSUMER, FAILURE_PREFIX, FAILURE_STREAM, INBOX, SERVICES

USERS = (*SERVICES, "tap")
MAX_PAYLOAD_BYTES = 8 * 2**20  # An inventory of about 12,000 devices.

_CONSUMER = f"{FAILURE_STREAM}.{FAILURE_CONSUMER}"
PULL_FAILURES = f"$JS.API.CONSUMER.MSG.NEXT.{_CONSUMER}"
CREATE_STREAM = f"$JS.API.STREAM.CREATE.{FAILURE_STREAM}"
CREATE_CONSUMER = f"$JS.API.CONSUMER.DURABLE.CREATE.{_CONSUMER}"
# With `js_ack_fc_v2`, nats-server puts a domain and an account's hash before the stream.
ACK_FAILURES = (f"$JS.ACK.{_CONSUMER}.>", f"$JS.ACK.*.*.{_CONSUMER}.>")
STREAM_KEEPERS = ("plugin", "netagent")

_COMMANDS = ["nicbus.claim.*", "nicbus.pod.*"]
_FAILURES = FAILURE_PREFIX + "*"
_QUESTIONS = ["nicbus.status.*", "nicbus.metrics.*"]

_PUBLISH = {
    "plugin": [*_COMMANDS, "nicbus.inventory.get", _FAILURES, CREATE_STREAM, CREATE_CONSUMER],
    "netagent": [
        "nicbus.inventory",
        "nicbus.attachment",
        "nicbus.address.holder",
        _FAILURES,
        CREATE_STREAM,
        CREATE_CONSUMER,
    ],
    "publisher": ["nicbus.inventory.get", "nicbus.status.plugin", _FAILURES],
    "events": [*_QUESTIONS, _FAILURES, PULL_FAILURES, *ACK_FAILURES],
    "tap": _QUESTIONS,
}
_SUBSCRIBE = {
    "plugin": ["nicbus.inventory", "nicbus.attachment", "nicbus.address.holder"],
    "netagent": [*_COMMANDS, "nicbus.inventory.get"],
    "publisher": ["nicbus.inventory"],
    "events": [],
    "tap": ["nicbus.>", f"{INBOX}.>"],
}


def is_failure_ack(subject: str) -> bool:
    """Whether `subject` acknowledges a delivery of the failures' consumer, in either form."""
    tokens, consumer = subject.split("."), [FAILURE_STREAM, FAILURE_CONSUMER]
    return tokens[:2] == ["$JS", "ACK"] and consumer in (tokens[2:4], tokens[4:6])


@functools.cache
def inboxes(subject: str) -> tuple[str, ...]:
    """The inbox prefixes of those who may ask on `subject`: an answer must go to no other.

    The tap sees the plugin's inboxes. If it could name one as its question's reply subject,
    netagent's status would be taken for a successful prepare or attach.
    """
    askers = (user for user in USERS if any(fnmatchcase(subject, p) for p in _PUBLISH[user]))
    return tuple(f"{INBOX}.{user}." for user in askers)


def _permissions(user: str) -> dict[str, Any]:
    if user == "tap":
        return {"publish": _PUBLISH[user], "subscribe": _SUBSCRIBE[user]}
    own = [f"nicbus.status.{user}", f"nicbus.metrics.{user}", f"{INBOX}.{user}.>"]
    # Answers go to the inboxes of those who may ask. The server's own `allow_responses` would
    # let a request's reply subject open any other subject to the service that answers it.
    askers = {"netagent": ["plugin", "publisher"], "plugin": ["publisher", "netagent"]}.get(
        user, []
    )
    answers = [f"{INBOX}.{asker}.>" for asker in (*askers, "events", "tap")]
    return {"publish": [*_PUBLISH[user], *answers], "subscribe": [*_SUBSCRIBE[user], *own]}


def server_config(folder: Path, port: int, passwords: dict[str, str]) -> dict[str, Any]:
    """nats-server's config, for a server that finds its key and its store in `folder`."""
    return {
        "listen": f"127.0.0.1:{port}",
        "max_payload": MAX_PAYLOAD_BYTES,
        "max_connections": 64,
        # A reader that falls this far behind, such as a stalled tap, is dropped.
        "max_pending": 4 * MAX_PAYLOAD_BYTES,
        "write_deadline": "2s",
        "tls": {
            "cert_file": str(folder / "server.crt"),
            "key_file": str(folder / "server.key"),
            "timeout": 10,
        },
        "jetstream": {
            "store_dir": str(folder / "store"),
            "max_memory_store": 2**20,
            "max_file_store": 32 * 2**20,
        },
        "authorization": {
            "timeout": 10,
            "users": [
                {"user": user, "password": passwords[user], "permissions": _permissions(user)}
                for user in USERS
            ],
        },
    }
