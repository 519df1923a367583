"""Reads the product's source: its `#:` comments, and the names that it has only as literals.

A comment costs a running service no memory, as a docstring or a string would. A block of `#:`
lines is Markdown, whose links start at docs/reference/. It has one of these forms:

    #: Describes the field, enum member or function on the next line.

    #: @KIND NAME (QUALIFIER): Describes a name, as in `@taint dra.net/dead (NoExecute): ...`.

    #: @topic TITLE
    #: A section that a page includes by its title.
"""

import ast
import functools
import inspect
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

ROOT = Path(__file__).parents[1]

_FOLDERS = ("cli", "nicbus", "services")
_LINE = re.compile(r"\s*#:(?: (.*))?")
_ENTRY = re.compile(r"@(\w+) (\S+?)(?: \((.*?)\))?:(?: (.*))?")
_TOPIC = re.compile(r"@topic (.+)")
_DEFINED = re.compile(r"\s*(?:(?:async )?def )?\"?(\w+)")


class Undescribed(Exception):
    """The code and its descriptions disagree."""


@dataclass
class Note:
    file: str
    line: int
    kind: str  # Empty for a note on the next line of code.
    name: str
    qualifier: str = ""
    text: str = ""
    is_used: bool = False


def _notes_in(file: str, source: str) -> Iterator[Note]:
    block: list[Note] = []
    for number, line in enumerate([*source.splitlines(), ""], 1):
        if not (comment := _LINE.fullmatch(line)):
            for note in block:
                if not note.kind and (defined := _DEFINED.match(line)):
                    note.name = defined[1]
                note.text = note.text.strip()
                yield note
            block = []
        elif topic := _TOPIC.fullmatch(text := comment[1] or ""):
            block.append(Note(file, number, "topic", topic[1]))
        elif entry := _ENTRY.fullmatch(text):
            kind, name, qualifier, text = entry.groups("")
            block.append(Note(file, number, kind, name, qualifier, text))
        elif block:
            block[-1].text += f"\n{text}"
        else:
            block.append(Note(file, number, "", "", text=text))


@functools.cache
def _nodes_in(source: str) -> list[ast.AST]:
    """Those of the kinds that the pages look at."""
    kinds = (ast.Assign, ast.Call, ast.ClassDef, ast.Constant, ast.JoinedStr)
    return [node for node in ast.walk(ast.parse(source)) if isinstance(node, kinds)]


def file_of(thing: type | ModuleType) -> str:
    return str(Path(inspect.getfile(thing)).relative_to(ROOT))


def name_of(call: ast.Call) -> str:
    """The last part of the name of what is called."""
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def literal(call: ast.Call, position: int, keyword: str = "") -> str:
    """The text of an argument that is written out in the call, or else nothing."""
    given = [*call.args[position : position + 1]]
    given += (argument.value for argument in call.keywords if argument.arg == keyword)
    values = (node.value for node in given if isinstance(node, ast.Constant))
    return next((value for value in values if isinstance(value, str)), "")


class Notes:
    """Hands out descriptions, and keeps count of those that are lacking or are left over."""

    def __init__(self, sources: Mapping[str, str]) -> None:
        self.sources = sources
        self._nodes = {file: _nodes_in(source) for file, source in sources.items()}
        self._notes = [note for item in sources.items() for note in _notes_in(*item)]
        self._faults: list[str] = []

    @classmethod
    def of_checkout(cls) -> "Notes":
        paths = sorted(path for folder in _FOLDERS for path in (ROOT / folder).rglob("*.py"))
        return cls({str(path.relative_to(ROOT)): path.read_text() for path in paths})

    def nodes(self, under: str = "") -> Iterator[tuple[str, ast.AST]]:
        for file, nodes in self._nodes.items():
            if file.startswith(under):
                yield from ((file, node) for node in nodes)

    def calls(self, *names: str, under: str = "") -> Iterator[tuple[str, ast.Call]]:
        for file, node in self.nodes(under):
            if isinstance(node, ast.Call) and name_of(node) in names:
                yield file, node

    def fault(self, message: str) -> None:
        self._faults.append(message)

    def entries(self, kind: str, under: str = "") -> list[Note]:
        """Every note of a kind. Each must name something that its file's code has."""
        notes = [note for note in self._notes if note.kind == kind and note.file.startswith(under)]
        for note in notes:
            code = re.sub(r"(?m)^\s*#:.*|_", "", self.sources[note.file]).lower()
            word = re.split(r"[/_-]", note.name)[-1].lower()
            note.is_used |= word in code
        return notes

    def optional(self, kind: str, name: str, under: str = "") -> Note:
        for note in self._notes:
            if (note.kind, note.name) == (kind, name) and note.file.startswith(under):
                note.is_used = True
                return note
        return Note("", 0, kind, name)

    def required(self, kind: str, name: str, under: str = "") -> Note:
        if not (note := self.optional(kind, name, under)).text:
            self.fault(f"{name} has no description: write `#: @{kind} {name}: ...` beside it")
        return note

    def each(self, kind: str, names: Iterable[str], under: str = "") -> list[Note]:
        return [self.required(kind, name, under) for name in dict.fromkeys(filter(None, names))]

    def words(self, kind: str, found: Iterable[str], under: str) -> list[Note]:
        """Those on the words that were found, and on any other that the code spells out."""
        texts = {node.value for _, node in self.nodes(under) if isinstance(node, ast.Constant)}
        others = (note.name for note in self._notes if note.kind == kind and note.name in texts)
        return self.each(kind, sorted({*found, *others}))

    def on_member(self, owner: type, name: str) -> str:
        """The note above a field or an enum's member."""
        file = file_of(owner)
        (definition,) = (
            node
            for node in self._nodes[file]
            if isinstance(node, ast.ClassDef) and node.name == owner.__name__
        )
        for note in self._notes:
            is_inside = definition.lineno < note.line <= (definition.end_lineno or 0)
            if (note.file, note.kind, note.name) == (file, "", name) and is_inside:
                note.is_used = True
                return note.text
        self.fault(f"{file}: {owner.__name__}.{name} has no description: write `#: ...` above it")
        return ""

    def topic(self, title: str) -> str:
        return self.required("topic", title).text

    def section(self, title: str, level: int = 2) -> str:
        return f"{'#' * level} {title}\n\n{self.topic(title)}"

    def check(self) -> None:
        """Raises Undescribed."""
        stale = (
            f"{note.file}:{note.line}: no page has a place for this note on {note.name}"
            for note in self._notes
            if not note.is_used
        )
        if faults := [*self._faults, *stale]:
            raise Undescribed("\n".join(faults))
