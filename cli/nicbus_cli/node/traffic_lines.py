"""A record of the bus's traffic as one line, for a reader or in JSON."""

import datetime
import json
from collections.abc import Collection
from typing import Any

from nicbus.base.text import escape
from nicbus_cli.node.node_client import CYAN, DIM, GREEN, RED, paint
from nicbus_cli.node.traffic import Record

MAX_NAMES = 3
MAX_TEXT_CHARS = 400

_ARROWS = {"request": "->", "reply": "<-", "event": "**", "delivery": "=>", "timeout": "!!"}


def _time(record: Record) -> str:
    moment = datetime.datetime.fromtimestamp(record.at, datetime.UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def as_json(record: Record) -> str:
    return json.dumps(
        {
            "time": _time(record),
            "kind": record.kind,
            "subject": record.subject,
            "request_id": record.request_id,
            "caller": record.caller,
            "latency_ms": record.latency_ms,
            **{f"{kind}s": list(named) for kind, named in vars(record.about).items()},
            "body" if record.is_json else "raw": record.body,
        }
    )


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
