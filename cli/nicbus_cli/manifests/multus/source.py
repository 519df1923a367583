"""Reads an object's settings as Go does, and names each one that nothing has made use of."""

import bisect
import itertools
import json
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property

from nicbus.config.faults import ABSENT, child, show
from nicbus_cli.manifests import reading
from nicbus_cli.manifests.objects import Document, Finding
from nicbus_cli.manifests.reading import Map, Seq


class Text:
    """A file's, for the lines of the JSON that a string in it holds."""

    def __init__(self, text: str) -> None:
        self._text = text

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *itertools.accumulate(len(line) + 1 for line in self._text.split("\n"))]

    def place(self, value: object, line: int, size: int) -> None:
        """Give each key of the value, which is written from that line on, its line in the file."""
        at = self._starts[min(line, len(self._starts)) - 1]
        end = self._text.find("\n", at + 8 * size)  # Indents and escapes make it longer there.

        def visit(inner: object) -> None:
            nonlocal at, line
            if isinstance(inner, Map):
                for key, item in inner.items():
                    if (found := self._text.find(f'"{key}', at, end if end > 0 else None)) >= 0:
                        at = found + 1
                        line = bisect.bisect_right(self._starts, found)
                    inner.lines[key] = line
                    visit(item)
                inner.line = min(inner.lines.values(), default=line)
            elif isinstance(inner, Seq):
                inner.lines = [line] * len(inner)
                for item in inner:
                    visit(item)

        visit(value)


class Source:
    """One object of the input, and what there is to say about it."""

    def __init__(self, document: Document, text: Text, findings: list[Finding]) -> None:
        self.document, self._text, self._findings = document, text, findings

    def lost(self, line: int, message: str) -> None:
        self._findings.append(self.document.finding(line, "error", message))

    def warn(self, line: int, message: str) -> None:
        self._findings.append(self.document.finding(line, "warning", message))

    def settings(self, value: object) -> "Settings":
        return Settings(self, value if isinstance(value, Map) else Map(self.document.line, []), "")

    def decode(self, text: str, line: int, what: str) -> object:
        """JSON in a string. None, and an error, if it is not valid."""
        try:
            values = reading.read_json(text.replace("\r", " "), line)
            if len(values) != 1:
                raise ValueError("it must have one value")
        except json.JSONDecodeError as error:
            near = show(" ".join(text[max(error.pos - 20, 0) : error.pos + 20].split()))
            self.lost(line, f"{what} is not valid JSON: {error.msg}, near {near}")
        except (ValueError, RecursionError, reading.Unreadable) as error:
            self.lost(line, f"{what} is not valid JSON: {error}")
        else:
            self._text.place(values[0][0], line, len(text))
            return values[0][0]
        return None


class Settings:
    """Keys are found in any letter case. A value of the wrong shape is an error, and is unsaid."""

    def __init__(self, source: Source, value: Map, path: str) -> None:
        self.source, self._value, self._path = source, value, path
        self._keys = {key.lower(): key for key in value}
        self._used: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._value)

    def __iter__(self) -> Iterator[str]:
        return iter(self._value)

    def line(self, key: str = "") -> int:
        return self._value.lines.get(self._keys.get(key.lower(), ""), self._value.line)

    def peek(self, key: str) -> object:
        return self._value.get(self._keys.get(key.lower(), key))

    def get(self, key: str) -> object:
        self._used.add(key.lower())
        return self.peek(key)

    def _named(self, key: str) -> str:
        value = self.peek(key)
        return f"{child(self._path, key)} is {show(ABSENT if value is None else value)}"

    def lost(self, key: str, why: str) -> None:
        self.source.lost(self.line(key), f"{self._named(key)}: {why}")

    def warn(self, key: str, why: str) -> None:
        self.source.warn(self.line(key), f"{self._named(key)}: {why}")

    def text(self, key: str) -> str:
        if isinstance(value := self.get(key), Map | Seq | bool):
            self.lost(key, "use text")
            return ""
        return "" if value is None else str(value).strip()

    def number(self, key: str) -> int | None:
        if not (text := self.text(key).removesuffix(".0")):
            return None
        if text.isascii() and text.isdecimal() and len(text) < 20:
            return int(text)
        self.lost(key, "use a whole number")
        return None

    def flag(self, key: str) -> bool | None:
        word = str(self.get(key)).strip().lower()
        if word not in ("none", "", "true", "false", "on", "off"):
            self.lost(key, "use true or false")
        return {"true": True, "on": True, "false": False, "off": False}.get(word)

    def texts(self, key: str) -> list[str]:
        value = self.get(key)
        items = value if isinstance(value, Seq) else [] if value is None else [value]
        if any(isinstance(item, Map | Seq | bool | None) for item in items):
            self.lost(key, "use a list of text")
            return []
        return [text for item in items if (text := str(item).strip())]

    def child(self, key: str) -> "Settings":
        if not isinstance(value := self.get(key), Map | None):
            self.lost(key, "use an object")
        inner = value if isinstance(value, Map) else Map(self.line(key), [])
        return Settings(self.source, inner, child(self._path, key))

    def children(self, key: str) -> list["Settings"]:
        return [one for group in self.groups(key) for one in group]

    def groups(self, key: str) -> list[list["Settings"]]:
        """A list whose items are objects or lists of them. One object stands for a list."""
        value, path = self.get(key), child(self._path, key)
        items = value if isinstance(value, Seq) else [] if value is None else [value]
        groups = [item if isinstance(item, Seq) else [item] for item in items]
        if not all(isinstance(one, Map) for group in groups for one in group):
            self.lost(key, "use a list of objects")
            return []
        return [
            [
                Settings(self.source, one, child(path, index))
                for one in group
                if isinstance(one, Map)
            ]
            for index, group in enumerate(groups)
        ]

    def decoded(self, key: str, around: str = "{}") -> "Settings":
        """The object that a string holds as JSON, or that stands in its place."""
        if not isinstance(text := self.get(key), str):
            return self.child(key)
        value = None
        if text.strip():
            value = self.source.decode(around.replace("{}", text), self.line(key), key)
        if not isinstance(value, Map | None):
            self.lost(key, "use a JSON object")
        return Settings(
            self.source, value if isinstance(value, Map) else Map(self.line(key), []), ""
        )

    def finish(
        self,
        reader: str,
        *,
        ignored: Collection[str] = (),
        lacking: Mapping[str, str] | None = None,
    ) -> None:
        """`ignored` keys do nothing to a pod. `lacking` ones have no counterpart, each with why."""
        quiet = self._used | {key.lower() for key in ignored}
        whys = {key.lower(): why for key, why in (lacking or {}).items()}
        for folded, key in self._keys.items():
            if folded in quiet or not self._value[key]:
                continue
            if folded in whys:
                self.lost(key, whys[folded])
            else:
                self.warn(key, f"left out, as {reader} is not known to read it")
