"""Reads the input's objects as Go does, and reports each key that nothing has made use of."""

import bisect
import itertools
import json
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property

from nicbus.config.faults import ABSENT, child, show
from nicbus_cli.manifests import loader
from nicbus_cli.manifests.loader import Map, Seq
from nicbus_cli.manifests.objects import Document, Finding

ALLOWABLE = "[--allow-guesses]"  # Ends an error that this flag turns into a warning.


class FileText:
    """A file's text, in which to find the lines of JSON that is written inside a string."""

    def __init__(self, text: str) -> None:
        self._text = text

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *itertools.accumulate(len(line) + 1 for line in self._text.split("\n"))]

    def assign_lines(self, value: object, line: int, size: int) -> None:
        """Give each key its line in the file. The JSON starts on `line` and is `size` long."""
        offset = self._starts[min(line, len(self._starts)) - 1]
        end = self._text.find("\n", offset + 8 * size)  # Indents and escapes make it longer there.

        def visit(inner: object) -> None:
            nonlocal offset, line
            if isinstance(inner, Map):
                for key, item in inner.items():
                    if (
                        key_offset := self._text.find(f'"{key}', offset, end if end > 0 else None)
                    ) >= 0:
                        offset = key_offset + 1
                        line = bisect.bisect_right(self._starts, key_offset)
                    inner.lines[key] = line
                    visit(item)
                inner.line = min(inner.lines.values(), default=line)
            elif isinstance(inner, Seq):
                inner.lines = [line] * len(inner)
                for item in inner:
                    visit(item)

        visit(value)


class Source:
    """One document of the input. Findings about it go to the list that all documents share."""

    def __init__(
        self, document: Document, text: FileText, findings: list[Finding], *, allow_guesses: bool
    ) -> None:
        self.document, self._text, self._findings = document, text, findings
        self._allow_guesses = allow_guesses
        self.errors = 0

    def error(self, line: int, message: str) -> None:
        """Report what can't be converted in any way."""
        self.errors += 1
        self._findings.append(self.document.finding(line, "error", message))

    def guess(self, line: int, message: str) -> None:
        """Report where the output may mean something else than the input."""
        if self._allow_guesses:
            self.warn(line, message)
        else:
            self.error(line, f"{message} {ALLOWABLE}")

    def lost(self, line: int, message: str) -> None:
        """Report something that the output does not carry over. It counts as a guess."""
        self.guess(line, message)

    def warn(self, line: int, message: str) -> None:
        self._findings.append(self.document.finding(line, "warning", message))

    def wrap(self, value: object) -> "InputObject":
        return InputObject(
            self, value if isinstance(value, Map) else Map(self.document.line, []), ""
        )

    def decode(self, text: str, line: int, what: str) -> object:
        """The value of the JSON in a string. If that is not valid, reports it and returns None."""
        try:
            values = loader.read_json(text.replace("\r", " "), line)
            if len(values) != 1:
                raise ValueError("it must have one value")
        except json.JSONDecodeError as error:
            near = show(" ".join(text[max(error.pos - 20, 0) : error.pos + 20].split()))
            self.error(line, f"{what} is not valid JSON: {error.msg}, near {near}")
        except (ValueError, RecursionError, loader.Unreadable) as error:
            self.error(line, f"{what} is not valid JSON: {error}")
        else:
            self._text.assign_lines(values[0][0], line, len(text))
            return values[0][0]
        return None


class InputObject:
    """An object whose keys are found in any letter case, and which notes the keys that are read.

    A value of the wrong shape is reported, and reads as missing.
    """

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
        """The value, without counting the key as used."""
        return self._value.get(self._keys.get(key.lower(), key))

    def get(self, key: str) -> object:
        self._used.add(key.lower())
        return self.peek(key)

    def _describe(self, key: str) -> str:
        value = self.peek(key)
        return f"{child(self._path, key)} is {show(ABSENT if value is None else value)}"

    def error(self, key: str, why: str) -> None:
        self.source.error(self.line(key), f"{self._describe(key)}: {why}")

    def guess(self, key: str, why: str) -> None:
        self.source.guess(self.line(key), f"{self._describe(key)}: {why}")

    def lost(self, key: str, why: str) -> None:
        self.source.lost(self.line(key), f"{self._describe(key)}: {why}")

    def warn(self, key: str, why: str) -> None:
        self.source.warn(self.line(key), f"{self._describe(key)}: {why}")

    def text(self, key: str) -> str:
        if isinstance(value := self.get(key), Map | Seq | bool):
            self.error(key, "use text")
            return ""
        return "" if value is None else str(value).strip()

    def number(self, key: str) -> int | None:
        if not (text := self.text(key).removesuffix(".0")):
            return None
        if text.isascii() and text.isdecimal() and len(text) < 20:
            return int(text)
        self.error(key, "use a whole number")
        return None

    def flag(self, key: str) -> bool | None:
        word = str(self.get(key)).strip().lower()
        if word not in ("none", "", "true", "false", "on", "off"):
            self.error(key, "use true or false")
        return {"true": True, "on": True, "false": False, "off": False}.get(word)

    def texts(self, key: str) -> list[str]:
        value = self.get(key)
        items = value if isinstance(value, Seq) else [] if value is None else [value]
        if any(isinstance(item, Map | Seq | bool | None) for item in items):
            self.error(key, "use a list of text")
            return []
        return [text for item in items if (text := str(item).strip())]

    def child(self, key: str) -> "InputObject":
        if not isinstance(value := self.get(key), Map | None):
            self.error(key, "use an object")
        inner = value if isinstance(value, Map) else Map(self.line(key), [])
        return InputObject(self.source, inner, child(self._path, key))

    def children(self, key: str) -> list["InputObject"]:
        return [item for group in self.groups(key) for item in group]

    def groups(self, key: str) -> list[list["InputObject"]]:
        """A list whose items are objects or lists of them. One object stands for a list."""
        value, path = self.get(key), child(self._path, key)
        items = value if isinstance(value, Seq) else [] if value is None else [value]
        groups = [item if isinstance(item, Seq) else [item] for item in items]
        if not all(isinstance(member, Map) for group in groups for member in group):
            self.error(key, "use a list of objects")
            return []
        return [
            [
                InputObject(self.source, member, child(path, index))
                for member in group
                if isinstance(member, Map)
            ]
            for index, group in enumerate(groups)
        ]

    def decoded(self, key: str, around: str = "{}") -> "InputObject":
        """The key's object, which may be JSON in a string. That text replaces `{}` in `around`."""
        if not isinstance(text := self.get(key), str):
            return self.child(key)
        value = None
        if text.strip():
            value = self.source.decode(around.replace("{}", text), self.line(key), key)
        if not isinstance(value, Map | None):
            self.error(key, "use a JSON object")
        return InputObject(
            self.source, value if isinstance(value, Map) else Map(self.line(key), []), ""
        )

    def report_unused(
        self,
        reader: str,
        *,
        ignored: Collection[str] = (),
        unsupported: Mapping[str, str] | None = None,
    ) -> None:
        """Report the keys that were not read. `reader` names the program that they were for.

        `ignored` keys do nothing to a pod. `unsupported` gives the reason for each that nicbus has
        no counterpart of.
        """
        quiet = self._used | {key.lower() for key in ignored}
        reasons = {key.lower(): why for key, why in (unsupported or {}).items()}
        for folded, key in self._keys.items():
            if folded in quiet or not self._value[key]:
                continue
            if folded in reasons:
                self.lost(key, reasons[folded])
            else:
                self.warn(key, f"left out, as {reader} is not known to read it")
