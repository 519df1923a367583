"""Reads the files, folders and standard input that a command is given."""

import argparse
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

from nicbus_cli.manifests import loader, objects
from nicbus_cli.manifests.objects import Document, Finding

MAX_FILE_MIB = 16
SUFFIXES = (".yaml", ".yml", ".json")
STDIN = "<stdin>"


class File(NamedTuple):
    name: str
    is_named: bool  # By the user, and not only found in a folder.
    text: str = ""
    documents: tuple[Document, ...] = ()
    faults: tuple[Finding, ...] = ()


def add_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="*", metavar="FILE", help="a file, a folder of them, or - for standard input"
    )


def read(parser: argparse.ArgumentParser, names: list[str]) -> list[File]:
    if not names and sys.stdin.isatty():
        parser.error("name a file, or pipe one in")
    paths = dict.fromkeys(_expand(names or ["-"]))
    return [_load(name, is_named=name in (*names, STDIN)) for name in paths]


def in_order(findings: Iterable[Finding], files: list[File]) -> list[Finding]:
    order = {file.name: index for index, file in enumerate(files)}
    return sorted(dict.fromkeys(findings), key=lambda finding: (order[finding.file], finding.line))


def print_safely(text: object, stream: TextIO) -> None:
    """Print with escapes for what the stream can't encode, as a file's name may not be UTF-8."""
    print(
        str(text).encode(stream.encoding, "backslashreplace").decode(stream.encoding), file=stream
    )


def _expand(names: list[str]) -> Iterator[str]:
    for name in names:
        if name == "-":
            yield STDIN
        elif name and Path(name).is_dir():
            inside = (path for path in Path(name).rglob("*") if path.suffix.lower() in SUFFIXES)
            yield from sorted(str(path) for path in inside if path.is_file()) or [name]
        else:
            yield name


def _load(name: str, *, is_named: bool) -> File:
    def unreadable(cause: str, line: int = 0, text: str = "") -> File:
        return File(name, is_named, text, faults=(Finding(name, line, "error", "", cause),))

    limit = MAX_FILE_MIB << 20
    try:
        if name == STDIN:
            raw = sys.stdin.buffer.read(limit + 1)
        else:
            with open(name, "rb") as stream:
                raw = stream.read(limit + 1)
        if len(raw) > limit:
            return unreadable(f"it is larger than {MAX_FILE_MIB} MiB: split it")
        text = loader.text_of(raw)
    except IsADirectoryError:
        return unreadable(f"the folder has no {', '.join(SUFFIXES)} file")
    except OSError as error:
        return unreadable(f"can't read it: {error.strerror}")
    except loader.Unreadable as error:
        return unreadable(str(error), error.line, ascii(raw[: 2**20].replace(b"\0", b"")))
    documents, faults = list[Document](), []
    for document in loader.documents_in(text):
        if isinstance(document, loader.Unreadable):
            faults.append(Finding(name, document.line, "error", "", str(document)))
        else:
            body, line = document
            documents += objects.unpack(name, line, body)
    return File(name, is_named, text, tuple(documents), tuple(faults))


def faults_of(file: File, *words: str) -> tuple[Finding, ...]:
    """Why the file can't be read. One that was only found in a folder must have one of `words`."""
    is_unrelated = file.text and not file.is_named and not any(word in file.text for word in words)
    return () if is_unrelated else file.faults
