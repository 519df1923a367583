"""`nicbus validate`: the config checks of prepare, run on files."""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path

from nicbus.config.schema import schema
from nicbus.manifests import objects, reading
from nicbus.manifests.objects import Document, Finding
from nicbus.manifests.review import Review

MAX_FILE_MIB = 32
SUFFIXES = (".yaml", ".yml", ".json")
STDIN = "<stdin>"


def main(argv: list[str]) -> int:
    parser = _parser()
    options = parser.parse_intermixed_args(argv)
    if options.schema:
        print(json.dumps(schema(), indent=2))
        return 0
    if not options.files and sys.stdin.isatty():
        parser.error("name a file, or pipe one in")
    files = list(dict.fromkeys(_expand(options.files or ["-"])))
    loaded = [item for file in files for item in _load(file)]
    review = Review([item for item in loaded if isinstance(item, Document)])
    found = [*(item for item in loaded if isinstance(item, Finding)), *review.findings()]
    order = {file: index for index, file in enumerate(files)}
    findings = sorted(dict.fromkeys(found), key=lambda one: (order[one.file], one.line))
    for finding in findings:
        # A file's name, or the terminal's encoding, may not be UTF-8.
        encoding = sys.stdout.encoding
        print(str(finding).encode(encoding, "backslashreplace").decode(encoding))
    errors = sum(finding.level == "error" for finding in findings)
    print(
        f"{_count(review.configs, 'dra.net config')} in {_count(len(files), 'file')}: "
        f"{_count(errors, 'error')}, {_count(len(findings) - errors, 'warning')}"
    )
    return int(bool(findings if options.strict else errors))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="nicbus validate",
        description="Check the dra.net configs in claims, templates, classes, Lists and bare "
        "configs, in YAML or JSON, with no cluster. Exits with 1 if there is an error.",
    )
    parser.add_argument(
        "files", nargs="*", metavar="FILE", help="a file, a folder of them, or - for standard input"
    )
    parser.add_argument("--strict", action="store_true", help="exit with 1 for a warning too")
    parser.add_argument("--schema", action="store_true", help="print the config's JSON Schema")
    return parser


def _expand(names: list[str]) -> Iterator[str]:
    for name in names:
        if name == "-":
            yield STDIN
        elif name and Path(name).is_dir():
            inside = (path for path in Path(name).rglob("*") if path.suffix.lower() in SUFFIXES)
            yield from sorted(str(path) for path in inside if path.is_file()) or [name]
        else:
            yield name


def _load(file: str) -> Iterator[Document | Finding]:
    limit = MAX_FILE_MIB << 20
    try:
        if file == STDIN:
            raw = sys.stdin.buffer.read(limit + 1)
        else:
            with open(file, "rb") as stream:
                raw = stream.read(limit + 1)
    except IsADirectoryError:
        yield Finding(file, 0, "error", "", f"the folder has no {', '.join(SUFFIXES)} file")
        return
    except OSError as error:
        yield Finding(file, 0, "error", "", f"can't read it: {error.strerror}")
        return
    if len(raw) > limit:
        yield Finding(file, 0, "error", "", f"it is larger than {MAX_FILE_MIB} MiB: split it")
        return
    for document in reading.documents(raw):
        if isinstance(document, reading.Unreadable):
            yield Finding(file, document.line, "error", "", str(document))
        else:
            body, line = document
            yield from objects.unpack(file, line, body)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
