"""The objects of one resource, with the API server's rules for writing, listing and watching."""

import functools
import itertools
import re
import time
from typing import NamedTuple

import msgspec

from nicbus.kube.errors import ApiError
from nicbus.kube.objects import timestamp

_LABEL_TERM = re.compile(r"\s*(!?)([\w./-]+)(?:(==?|!=)([\w.-]*)| (in|notin)\s*\(([^)]*)\))?,?")


def refusal(status, reason, message=""):
    text = f"the API server answered {status}: {message or reason}"
    return ApiError(status, text, reason=reason)


def _label_test(negation, key, operator, value, set_operator, values):
    if not (operator or set_operator):
        return lambda stored: (key in labels_of(stored)) != bool(negation)
    wanted = {value} if operator else set(map(str.strip, values.split(",")))
    is_wanted = operator != "!=" and set_operator != "notin"
    return lambda stored: (labels_of(stored).get(key) in wanted) == is_wanted


def _field_test(term):
    path, operator, value = re.split("(!=|==?)", term)

    def test(stored):
        for part in path.split("."):
            stored = stored.get(part) or {}
        return ((stored or "") == value) == (operator != "!=")

    return test


@functools.lru_cache(1024)
def _tests(labels, fields):
    assert not _LABEL_TERM.sub("", labels), f"no model of the selector {labels}"
    return (
        *(_label_test(*term) for term in _LABEL_TERM.findall(labels)),
        *map(_field_test, filter(None, fields.split(","))),
    )


def selector(namespace, query):
    """A function that says whether a list or a watch shows an object."""
    fields = query.get("fieldSelector", "") + f",metadata.namespace={namespace}" * bool(namespace)
    tests = _tests(query.get("labelSelector", ""), fields)
    return lambda stored: stored is not None and all(test(stored) for test in tests)


def labels_of(stored):
    return stored["metadata"].get("labels") or {}


def merged(stored, patch):
    """A JSON merge patch."""
    if not isinstance(patch, dict):
        return patch
    result = dict(stored) if isinstance(stored, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merged(result.get(key), value)
    return result


def _key(stored):
    return stored["metadata"].get("namespace", ""), stored["metadata"]["name"]


class Change(NamedTuple):
    version: int
    before: dict | None
    after: dict | None

    def line(self, is_shown):
        """As a watch with that selector tells of it; None if it does not."""
        was_shown = is_shown(self.before)
        if is_shown(self.after):
            event = {"type": "MODIFIED" if was_shown else "ADDED", "object": self.after}
        elif was_shown:
            last = merged(self.before, {"metadata": {"resourceVersion": str(self.version)}})
            event = {"type": "DELETED", "object": last}
        else:
            return None
        return msgspec.json.encode(event)


class Store:
    """Objects are plain JSON data, and are never changed in place."""

    def __init__(self, server):
        self._server = server
        self.objects, self.history, self.watches = {}, [], []
        self.stale_until = 0.0  # Its watches tell of nothing until then.

    def __iter__(self):
        return iter(list(self.objects.values()))

    def __len__(self):
        return len(self.objects)

    def get(self, name, namespace=""):
        return self.objects.get((namespace, name))

    def as_of(self, version):
        """The objects as they were at that resource version."""
        objects = dict(self.objects)
        for change in itertools.takewhile(lambda it: it.version > version, reversed(self.history)):
            objects[_key(change.before or change.after)] = change.before
        return list(filter(None, objects.values()))

    def require(self, name, namespace="", preconditions=None):
        if (stored := self.get(name, namespace)) is None:
            raise refusal(404, "NotFound")
        for field in ("uid", "resourceVersion"):
            if (preconditions or {}).get(field) not in (None, "", stored["metadata"][field]):
                raise refusal(409, "Conflict")
        return stored

    def put(self, wanted):
        """Make or replace an object. A write that changes nothing is no change."""
        before, server = self.objects.get(key := _key(wanted)), self._server
        given = {name: value for name, value in wanted["metadata"].items() if value}
        if before:
            own = ("uid", "resourceVersion", "creationTimestamp")
            metadata = given | {name: before["metadata"][name] for name in own}
        else:
            made = {"uid": f"uid-{server.version}", "creationTimestamp": timestamp(time.time())}
            metadata = made | given
        if (after := wanted | {"metadata": metadata}) == before:
            return before
        server.version += 1
        metadata["resourceVersion"] = str(server.version)
        self.objects[key] = after
        self._tell(Change(server.version, before, after))
        return after

    def remove(self, name, namespace=""):
        if before := self.objects.pop((namespace, name), None):
            self._server.version += 1
            self._tell(Change(self._server.version, before, None))

    def _tell(self, change):
        self.history.append(change)
        for watch in self.watches:
            watch.tell(change)
