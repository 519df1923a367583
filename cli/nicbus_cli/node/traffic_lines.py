"""A record of the bus's traffic as one line, for a reader or in JSON."""

import datetime
import json
from collections.abc import Collection
from typing import Any, NotRequired, TypedDict

from nicbus.base.text import escape
from nicbus_cli.node.node_client import CYAN, DIM, GREEN, RED, paint
from nicbus_cli.node.traffic import Kind, Record

MAX_NAMES = 3
MAX_TEXT_CHARS = 400

_ARROWS = {"request": "->", "reply": "<-", "event": "**", "delivery": "=>", "timeout": "!!"}


class Line(TypedDict):
    #: When the tap saw the message.
    time: str
    #: The text shows these as `->`, `<-`, `**`, `=>` and `!!`. An `event` expects no reply. A
    #: `delivery` hands a stored failure to the events service.
    kind: Kind
    #: The subject. A reply has its request's.
    subject: str
    #: The id that the services' logs carry.
    request_id: str
    #: The service that asked.
    caller: str
    #: The time between a request and its reply, as they reached the tap.
    latency_ms: float | None
    #: The pods that the message names.
    pods: list[str]
    #: The claims that it names.
    claims: list[str]
    #: The devices that it names.
    devices: list[str]
    #: The whole message.
    body: NotRequired[Any]
    #: The message, in place of `body`, if it is not JSON.
    raw: NotRequired[str]


def _time(record: Record) -> str:
    moment = datetime.datetime.fromtimestamp(record.at, datetime.UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def as_json(record: Record) -> str:
    line: Line = {
        "time": _time(record),
        "kind": record.kind,
        "subject": record.subject,
        "request_id": record.request_id,
        "caller": record.caller,
        "latency_ms": record.latency_ms,
        "pods": list(record.about.pod),
        "claims": list(record.about.claim),
        "devices": list(record.about.device),
    }
    line["body" if record.is_json else "raw"] = record.body
    return json.dumps(line)


def _names(kind: str, names: Collection[str]) -> str:
    return f"{len(names)} {kind}s" if len(names) > MAX_NAMES else f"{kind}={','.join(names)}"


def _interfaces(attachment: dict[str, Any]) -> list[str]:
    return [
        " ".join([device["interface_name"], *device.get("ips", ())])
        for device in attachment.get("devices", ())
        if "interface_name" in device
    ]


def _gist(record: Record) -> str:
    """What a message says besides the things that it is about."""
    body = record.body
    if record.kind == "timeout":
        return "no reply"
    if not record.is_json:
        return f"not JSON, {record.size} bytes: {body}"
    if record.kind != "reply":
        return str(body.get("message") or ", ".join(_interfaces(body)))
    if error := body.get("error"):
        return f"{error['code']}: {error.get('message') or error['description']}"
    if "stream" in body:
        return "stored"
    result = body["result"]
    details = [text for entry in result.get("attachments", ()) for text in _interfaces(entry)]
    details += [
        f"{check['name']} is not ok" for check in result.get("checks", ()) if not check["ok"]
    ]
    return f"ok: {', '.join(details)}" if details else "ok"


def as_text(record: Record) -> str:
    try:
        gist = _gist(record)
    except (AttributeError, LookupError, TypeError):  # Anything may be sent to any subject.
        gist = json.dumps(record.body)
    if len(gist) > MAX_TEXT_CHARS:
        gist = gist[:MAX_TEXT_CHARS] + "..."
    colour = CYAN
    if record.latency_ms is not None:
        colour = GREEN if gist.startswith(("ok", "stored")) else RED
    head = f"{_ARROWS[record.kind]} {escape(record.subject):<25}"
    timing = f"from {record.caller}" if record.kind == "request" else ""
    if record.latency_ms is not None:
        timing = f"{record.latency_ms:.1f} ms"
    names = " ".join(_names(kind, named) for kind, named in vars(record.about).items() if named)
    lead = f"{_time(record)[11:-1]} {escape(record.request_id or '-'):<12}"
    rest = escape(f"{timing:<14} " + "  ".join(filter(None, (names, gist))))
    return f"{paint(lead, DIM)} {paint(head, colour)} {rest}".rstrip()
