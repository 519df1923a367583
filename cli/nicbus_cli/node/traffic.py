"""Makes sense of the bus's traffic, without I/O: pairs replies, names what a message is about."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from nicbus.bus.subjects import DEADLINE_HEADER, INBOX, REQUEST_ID_HEADER

MAX_WAITING = 4096
MAX_REMEMBERED = 16384
DEFAULT_WAIT_S = 5.0
MAX_WAIT_S = 120.0
MAX_DEPTH = 32

Kind = Literal["request", "reply", "event", "delivery", "timeout"]


@dataclass
class About:
    """The pods, claims and devices that a message names: each shown name, with its aliases."""

    pod: dict[str, set[str]] = field(default_factory=dict)
    claim: dict[str, set[str]] = field(default_factory=dict)
    device: dict[str, set[str]] = field(default_factory=dict)

    def add(self, other: "About") -> None:
        for kind, named in vars(other).items():
            for name, aliases in named.items():
                getattr(self, kind).setdefault(name, set()).update(aliases)


@dataclass
class Record:
    at: float
    kind: Kind
    subject: str  # A reply has its request's.
    body: Any
    about: About
    request_id: str = ""
    caller: str = ""
    latency_ms: float | None = None
    size: int = 0
    is_json: bool = True


def _objects(value: Any, key: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    """Each object within `value`, with the key that it or its list is under."""
    if isinstance(value, list):
        for item in value:
            yield from _objects(item, key)
    elif isinstance(value, dict):
        yield key, value
        for name, item in value.items():
            if name not in ("attributes", "config", "data", "env"):
                yield from _objects(item, name)


def _texts(fields: Mapping[str, Any], *keys: str) -> list[str]:
    return [fields[key] for key in keys if isinstance(fields.get(key), str) and fields[key]]


def _about(body: Any) -> About:
    about = About()
    for key, fields in _objects(body):
        if key == "object" and isinstance(body, dict):
            key = "pod" if body.get("kind") == "Pod" else "claim"
        if key in ("pod", "claim", "claims") and (parts := _texts(fields, "namespace", "name")):
            named = about.pod if key == "pod" else about.claim
            named["/".join(parts)] = set(_texts(fields, "name", "uid"))
        elif key in ("device", "devices") and (names := _texts(fields, "name")):
            about.device[names[0]] = set(_texts(fields, "if_name", "pci_address"))
        elif names := _texts(fields, "device"):
            about.device.setdefault(names[0], set())
    return about


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"JSON has no {text}")
    return number


def _depth(value: Any) -> int:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + max(map(_depth, items), default=0)


def _read(at: float, kind: Kind, subject: str, data: bytes) -> Record:
    try:
        body = json.loads(data, parse_constant=_finite, parse_float=_finite)
        if _depth(body) <= MAX_DEPTH:
            return Record(at, kind, subject, body, _about(body), size=len(data))
    except (ValueError, RecursionError):
        pass
    text = data[:1000].decode(errors="backslashreplace")
    return Record(at, kind, subject, text, About(), size=len(data), is_json=False)


def subject_matches(pattern: str, subject: str) -> bool:
    """As NATS matches, but `nicbus.` may be left out, and a pattern covers what is under it."""
    wanted, tokens = pattern.removeprefix("nicbus.").split("."), subject.split(".")[1:]
    if pattern == "nicbus":
        return True
    return len(wanted) <= len(tokens) and all(
        want in ("*", ">", token) for want, token in zip(wanted, tokens, strict=False)
    )


@dataclass(frozen=True)
class Filter:
    """A record must match every kind of filter that is given, and any one value of each."""

    subject: Sequence[str] = ()
    exclude: Sequence[str] = ()
    pod: Sequence[str] = ()
    claim: Sequence[str] = ()
    device: Sequence[str] = ()

    def passes(self, subject: str, about: About) -> bool:
        if any(subject_matches(pattern, subject) for pattern in self.exclude):
            return False
        if self.subject and not any(subject_matches(p, subject) for p in self.subject):
            return False
        return all(
            any(want == name or want in named[name] for name in named for want in wanted)
            for kind, named in vars(about).items()
            if (wanted := getattr(self, kind))
        )


@dataclass
class _Waiting:
    request: Record
    deadline: float
    shown: bool
    overdue: bool = False


class Traffic:
    """Feed it each message in the order of arrival; it returns the records to show."""

    def __init__(self, wanted: Filter) -> None:
        self._wanted = wanted
        self._waiting: dict[str, _Waiting] = {}
        # A prepare names no pod, an attach no device, and only the inventory names a link.
        self._claims: dict[str, About] = {}
        self._links: dict[str, set[str]] = {}

    def learn(self, body: Any) -> None:
        """Note which pod and devices each claim has, and each device's link."""
        for _, fields in _objects(body):
            if "if_name" in fields:
                self._links |= _about({"device": fields}).device
            if "claim" in fields or ("claims" in fields and "sandbox" in fields):
                about = _about(fields)
                for name in about.claim:
                    known = self._claims.pop(name, About())
                    self._claims[name] = About(
                        pod=about.pod or known.pod,
                        claim={name: about.claim[name]},
                        device=about.device or known.device,
                    )
        for table in (self._claims, self._links):
            while len(table) > MAX_REMEMBERED:
                del table[next(iter(table))]

    def _passes(self, record: Record) -> bool:
        about = About()
        about.add(record.about)
        for name, known in self._claims.items():
            if name in record.about.claim or known.pod.keys() & record.about.pod.keys():
                about.add(known)
        for name, aliases in about.device.items():
            aliases |= self._links.get(name, set())
        return self._wanted.passes(record.subject, about)

    def see(
        self, at: float, subject: str, reply: str, headers: Mapping[str, str], data: bytes
    ) -> list[Record]:
        if subject.startswith(INBOX + "."):
            return self._see_reply(at, subject, data)
        is_request = reply.startswith(INBOX + ".")
        kind: Kind = "request" if is_request else "delivery" if reply else "event"
        record = _read(at, kind, subject, data)
        record.request_id = headers.get(REQUEST_ID_HEADER, "")
        self.learn(record.body)
        shown = self._passes(record)
        if is_request:
            record.caller = reply.split(".")[1]
            if len(self._waiting) < MAX_WAITING:
                self._waiting[reply] = _Waiting(record, _deadline(at, headers), shown)
        return [record] if shown else []

    def _see_reply(self, at: float, inbox: str, data: bytes) -> list[Record]:
        # A reply that nothing awaits is JetStream's own, or was asked for before the tap began.
        if (waiting := self._waiting.pop(inbox, None)) is None:
            return []
        record = _read(at, "reply", waiting.request.subject, data)
        self.learn(record.body)
        _pair(record, waiting.request)
        if waiting.shown:
            return [record]
        # Every status names every claim: a pod's story would drown in them.
        if record.subject.startswith("nicbus.status.") or not self._passes(record):
            return []
        return [waiting.request, record]

    @property
    def next_deadline(self) -> float | None:
        return min((waiting.deadline for waiting in self._waiting.values()), default=None)

    def expire(self, now: float) -> list[Record]:
        """A record for each request whose caller has given up."""
        records = []
        for inbox, waiting in list(self._waiting.items()):
            if waiting.deadline > now:
                continue
            if waiting.shown and not waiting.overdue:
                records.append(Record(now, "timeout", waiting.request.subject, None, About()))
                _pair(records[-1], waiting.request)
            if waiting.overdue:
                del self._waiting[inbox]
            else:  # A late reply is still worth seeing.
                waiting.deadline, waiting.overdue = now + MAX_WAIT_S, True
        return records


def _pair(record: Record, request: Record) -> None:
    record.request_id, record.caller = request.request_id, request.caller
    record.latency_ms = round((record.at - request.at) * 1000, 3)
    record.about.add(request.about)


def _deadline(at: float, headers: Mapping[str, str]) -> float:
    try:
        wait_s = _finite(headers.get(DEADLINE_HEADER, "")) - at
    except ValueError:
        wait_s = DEFAULT_WAIT_S
    return at + min(max(wait_s, 0.0), MAX_WAIT_S)
