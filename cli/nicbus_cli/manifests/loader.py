"""Reads YAML and JSON as kubectl does, and keeps the line of every key and item."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from nicbus.config.faults import show
from nicbus.config.parse import Keyed

MAX_DEPTH = 100
TOO_DEEP = f"nested more than {MAX_DEPTH} deep"
# How many values a document's aliases may stand for.
MAX_ALIASED = 200_000
MAX_ALIASED_CHARS = 8 << 20
MAX_ITEMS = 500_000  # In a file. Each may cost 700 bytes, and the whole must fit in 512 MiB.

_BYTE_ORDER_MARKS = {
    **dict.fromkeys((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    **dict.fromkeys((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
}
_TAG = "tag:yaml.org,2002:"
_TRUE = {"y", "Y", "yes", "Yes", "YES", "on", "On", "ON", "true", "True", "TRUE"}
_FALSE = {"n", "N", "no", "No", "NO", "off", "Off", "OFF", "false", "False", "FALSE"}
_NULL = {"", "~", "null", "Null", "NULL"}
_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|[][{}]|[^][{}\s,:"]+')
_USUAL_CAUSES = {
    r"^ *\t": "indent with spaces, not tabs",
    r"^```": "remove the Markdown fence (```)",
    r"^\s*(//|/\*)": "a comment starts with #, and JSON has none",
    "\u00a0": "replace the no-break space (U+00A0) with a plain one",
    r"\{\{": "render the template first",
}


class Unreadable(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


class Map(Keyed):
    """An object, with its own line and the line of each key."""

    __slots__ = ("line", "lines")

    def __init__(self, line: int, entries: list[tuple[str, object, int]]) -> None:
        super().__init__((key, value) for key, value, _ in entries)
        self.line = line
        self.lines = {key: key_line for key, _, key_line in entries}

    def copied(self) -> "Map":
        return Map(self.line, [(key, item, self.lines.get(key, 0)) for key, item in self.items()])


class Seq(list[object]):
    """A list, with the line of each item."""

    __slots__ = ("lines",)

    def __init__(self, items: list[tuple[object, int]]) -> None:
        super().__init__(value for value, _ in items)
        self.lines = [line for _, line in items]


def documents_in(text: str) -> Iterator[tuple[object, int] | Unreadable]:
    """Each document that is not empty, with its first line. A broken one spares the others."""
    for first_line, part in _parts(text):
        try:
            yield from ((body, line) for body, line in _read(part, first_line) if body is not None)
        except Unreadable as error:
            yield error
        except RecursionError:
            yield Unreadable(first_line, TOO_DEEP)


def text_of(raw: bytes) -> str:
    """The file's text, with plain newlines. It is UTF-8, or what its byte order mark says."""
    encoding = next(
        (name for mark, name in _BYTE_ORDER_MARKS.items() if raw.startswith(mark)), "utf-8"
    )
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise Unreadable(line, f"not valid {encoding.upper()}: save the file as UTF-8") from None
    if "\0" in text[:4]:
        raise Unreadable(1, "it starts with zero bytes, as UTF-16 does: save the file as UTF-8")
    if sum(map(text.count, ("\n", ",", "- ", "{", "["))) > MAX_ITEMS:
        raise Unreadable(0, f"it has over {MAX_ITEMS:,} lines, list items and brackets: split it")
    # Files joined with `cat` have a BOM at the start of each.
    return re.sub("(?m)^\ufeff", "", re.sub(r"\r+\n?", "\n", text)).removesuffix("\x1a")


def _parts(text: str) -> Iterator[tuple[int, str]]:
    """The text between `---` lines, each part after the number of its first line."""
    line = 1
    for part in re.split(r"(?m)^---[ \t]*(?:#.*)?$", text):
        yield line, re.sub(r"(?m)^%YAML .*", "", part)
        line += part.count("\n")


def _read(text: str, first_line: int) -> list[tuple[object, int]]:
    if not text.lstrip().startswith(("{", "[")):
        return _read_yaml(text, first_line)
    try:
        return read_json(text, first_line)
    except json.JSONDecodeError as error:
        try:
            return _read_yaml(text, first_line)
        except Unreadable:
            if not re.match(r'[\s\[]*\{\s*"', text):
                raise
            line = first_line + error.lineno - 1
            raise Unreadable(line, f"not valid JSON: {error.msg}") from None


def read_json(text: str, first_line: int) -> list[tuple[object, int]]:
    """One value or a stream of them. The library judges the syntax, then the tokens give lines."""
    decoder, offset = json.JSONDecoder(parse_int=float), 0
    while start := re.compile(r"[^ \t\n]").search(text, offset):
        _, offset = decoder.raw_decode(text, start.start())
    tokens = _json_tokens(text, first_line)
    return [(_json_value(token, line, tokens, 0), line) for token, line in tokens]


def _json_tokens(text: str, line: int) -> Iterator[tuple[str, int]]:
    offset = 0
    for token in _JSON_TOKEN.finditer(text):
        line, offset = line + text.count("\n", offset, token.start()), token.start()
        yield token[0], line


def _json_value(token: str, line: int, rest: Iterator[tuple[str, int]], depth: int) -> object:
    if depth > MAX_DEPTH:
        raise Unreadable(line, TOO_DEEP)
    if token not in ("{", "["):
        return json.loads(token, parse_int=plain_scalar)
    entries: list[tuple[str, object, int]] = []
    items: list[tuple[object, int]] = []
    while (head := next(rest))[0] not in ("}", "]"):
        if token == "{":
            entries.append(
                (json.loads(head[0]), _json_value(*next(rest), rest, depth + 1), head[1])
            )
        else:
            items.append((_json_value(*head, rest, depth + 1), head[1]))
    return Map(line, entries) if token == "{" else Seq(items)


def _read_yaml(text: str, first_line: int) -> list[tuple[object, int]]:
    loader = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader
    try:
        return list(_Builder(yaml.parse(text, loader), first_line).documents())
    except yaml.MarkedYAMLError as error:
        line_index = error.problem_mark.line if error.problem_mark else 0
        cause = _usual_cause(text, line_index) or f"{error.problem} {error.context or ''}".strip()
        cause = TOO_DEEP if "nesting depth" in cause else f"not valid YAML: {cause}"
        raise Unreadable(first_line + line_index, cause) from None
    except yaml.reader.ReaderError as error:
        line = first_line + text.encode().count(b"\n", 0, error.position)
        raise Unreadable(line, f"not valid YAML: {error.reason}") from None


def _usual_cause(text: str, line_index: int) -> str:
    """A mistake on or just above the line where the parser gave up."""
    near = "\n".join(text.split("\n")[max(line_index - 2, 0) : line_index + 1])
    causes = (cause for pattern, cause in _USUAL_CAUSES.items() if re.search(pattern, near, re.M))
    return next(causes, "")


class _Builder:
    """Makes values from YAML events.

    PyYAML's own constructor would lose the lines, and would read a MAC such as 12:34:56:12:34:56
    as a number in base 60, which kubectl does not.
    """

    def __init__(self, events: Iterator[Any], first_line: int) -> None:
        self.events, self.first_line = events, first_line
        # Each anchor's value, and how many values and characters it stands for.
        self.anchors: dict[str, tuple[object, int, int]] = {}
        self.written = self.aliased = self.written_chars = self.aliased_chars = 0

    def documents(self) -> Iterator[tuple[object, int]]:
        for event in self.events:
            if isinstance(event, yaml.NodeEvent):
                yield self.value(event, 0), self.line(event)

    def line(self, event: Any) -> int:
        return self.first_line + int(event.start_mark.line)

    def value(self, event: Any, depth: int) -> object:
        if depth > MAX_DEPTH:
            raise Unreadable(self.line(event), TOO_DEEP)
        if isinstance(event, yaml.AliasEvent):
            return self.alias(event)
        before, chars_before = self.written + self.aliased, self.written_chars + self.aliased_chars
        self.written += 1
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event)
            self.written_chars += len(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = Seq(
                [(self.value(item, depth + 1), self.line(item)) for item in self.until_end()]
            )
        else:
            value = self.mapping(event, depth + 1)
        if event.anchor:
            chars = self.written_chars + self.aliased_chars - chars_before
            self.anchors[event.anchor] = value, self.written + self.aliased - before, chars
        return value

    def until_end(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def alias(self, event: Any) -> object:
        if event.anchor not in self.anchors:
            cause = f"alias {show(event.anchor)} has no whole anchor before it in this document"
            raise Unreadable(self.line(event), cause)
        value, size, chars = self.anchors[event.anchor]
        self.aliased, self.aliased_chars = self.aliased + size, self.aliased_chars + chars
        if self.aliased_chars > MAX_ALIASED_CHARS:
            raise Unreadable(
                self.line(event), f"aliases stand for over {MAX_ALIASED_CHARS >> 20} MiB"
            )
        if self.aliased > MAX_ALIASED:
            raise Unreadable(self.line(event), f"aliases stand for over {MAX_ALIASED} values")
        return value

    def mapping(self, start: Any, depth: int) -> Map:
        entries: list[tuple[str, object, int]] = []
        own: list[tuple[str, object]] = []
        for event in self.until_end():
            key, line = self.value(event, depth), self.line(event)
            value = self.value(next(self.events), depth)
            if isinstance(key, Map | Seq):
                raise Unreadable(line, "a key must be text (render a template first)")
            if key == "<<" and not getattr(event, "style", None):
                entries += _merged(value, line)
            else:
                name = key if isinstance(key, str) else json.dumps(key)
                entries.append((name, value, line))
                own.append((name, value))
        # As in kubectl, what comes later wins, a merge too. Overriding a merged key is no repeat.
        mapping = Map(self.line(start), entries)
        mapping.repeated = Keyed(own).repeated
        return mapping


def _merged(value: object, line: int) -> Iterator[tuple[str, object, int]]:
    for source in reversed(value) if isinstance(value, Seq) else [value]:
        if not isinstance(source, Map):
            raise Unreadable(line, "<< takes an object or a list of objects")
        yield from ((key, item, source.lines[key]) for key, item in source.items())


def _scalar(event: Any) -> object:
    typed = event.tag in (f"{_TAG}{name}" for name in ("int", "float", "bool", "null"))
    return plain_scalar(event.value) if typed or not (event.style or event.tag) else event.value


def plain_scalar(text: str) -> object:
    """An unquoted scalar, by the YAML 1.1 rules that kubectl keeps."""
    if text in _NULL:
        return None
    if text in _TRUE or text in _FALSE:
        return text in _TRUE
    digits = text if text.startswith("_") else text.replace("_", "")
    if re.fullmatch(r"[-+]?0[0-7]{1,22}", digits):
        return int(digits, 8)
    if re.fullmatch(
        r"(?i)[-+]?(0x[0-9a-f]{1,16}|0o[0-7]{1,22}|0b[01]{1,64}|[1-9][0-9]{0,19}|0)", digits
    ):
        return int(digits, 0)
    if re.fullmatch(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?", digits):
        return float(digits)
    return text
