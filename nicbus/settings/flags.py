"""Reads Settings from flags in Go's syntax and from NICBUS_* variables. A flag wins.

Every command takes every flag, so that one list of arguments serves all of a pod's containers.
"""

import functools
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from nicbus.settings.model import Settings

#: @topic The services' flags
#: Every service takes every flag, so one list of arguments serves all of a pod's containers.
#: `--some-name` is also the variable `NICBUS_SOME_NAME`, and the flag wins. The chart sets most
#: flags from [`args`](chart-values.md#args).
#:
#: The syntax is Go's, as DraNet's is. Write one dash or two, and `--name=value` or `--name value`.
#: A boolean is `--name` or `--name=false`. A duration is like `500ms` or `1m30s`, and a list has
#: commas. klog's flags are accepted, and all but `--v` are ignored.

# Accepted and ignored, since a DraNet manifest may pass them. True marks those with no value.
_KLOG_FLAGS = {
    **dict.fromkeys(("log_dir", "log_file", "log_file_max_size", "log_backtrace_at"), False),
    **dict.fromkeys(("stderrthreshold", "alsologtostderrthreshold", "vmodule"), False),
    **dict.fromkeys(("add_dir_header", "alsologtostderr", "logtostderr", "one_output"), True),
    **dict.fromkeys(("skip_headers", "skip_log_headers", "legacy_stderr_threshold_behavior"), True),
}
_UNIT_S = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_DURATION_PART = re.compile(r"(\d+\.?\d*|\.\d+)(ns|us|µs|ms|s|m|h)")
# Each flag's type and meaning.
_FLAGS = {name: get_args(hint) for name, hint in Settings.__annotations__.items()}


def _duration_s(text: str) -> float:
    if text != "0" and (not text or _DURATION_PART.sub("", text)):
        raise ValueError("use a duration such as 500ms, 2s or 1m30s")
    return sum(float(number) * _UNIT_S[unit] for number, unit in _DURATION_PART.findall(text))


def _boolean(text: str) -> bool:
    if text.lower() not in ("1", "t", "true", "0", "f", "false"):
        raise ValueError("use true or false")
    return text.lower() in ("1", "t", "true")


def _count(text: str) -> int:
    if not (text.isascii() and text.isdigit()):
        raise ValueError("use a whole number, 0 or more")
    return int(text)


def _path(text: str) -> Path:
    if not text:
        raise ValueError("give a path")
    return Path(text).absolute()


def _choice(text: str, choices: Sequence[str]) -> str:
    for choice in choices:
        if choice.lower() == text.lower():
            return choice
    raise ValueError("use one of " + ", ".join(filter(None, choices)))


_READERS: dict[type, Callable[[str], object]] = {
    str: str,
    bool: _boolean,
    int: _count,
    float: _duration_s,
    Path: _path,
}


def _convert(text: str, kind: Any) -> object:
    text = text.strip()
    origin, args = get_origin(kind), get_args(kind)
    items = [item.strip() for item in text.split(",") if item.strip()]
    if origin is Literal:
        return _choice(text, args)
    if origin is tuple:
        return tuple(items)
    if origin is dict:
        if not all("=" in item for item in items):
            raise ValueError("use NAME=VALUE, with commas between pairs")
        pairs = (item.split("=", 1) for item in items)
        return {key.strip(): _convert(value, args[1]) for key, value in pairs}
    return _READERS[kind](text)


def _spelling(name: str) -> str:
    return "--" + name.replace("_", "-")


def _split_argv(argv: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The name and the text of each flag, less klog's."""
    words = iter(argv)
    for word in words:
        flag, equals, text = word.partition("=")
        name = flag.removeprefix("-").removeprefix("-").replace("-", "_")
        if not flag.startswith("-"):
            raise ValueError(f"{word!r} is not a flag; write a boolean as --name=false")
        if name not in _FLAGS and name not in _KLOG_FLAGS:
            import difflib  # Only a mistake needs it, so a running service does not load it.

            near = difflib.get_close_matches(name, _FLAGS, n=1)
            hint = f"did you mean {_spelling(near[0])}?" if near else "see --help"
            raise ValueError(f"there is no flag {flag}: {hint}")
        if not equals:
            is_switch = _FLAGS[name][0] is bool if name in _FLAGS else _KLOG_FLAGS[name]
            if (value := "true" if is_switch else next(words, None)) is None:
                raise ValueError(f"{flag} needs a value")
            text = value
        if name in _FLAGS:
            yield name, text


def read(argv: Sequence[str], environ: Mapping[str, str]) -> Settings:
    """Raises ValueError, naming the flag or variable and the form expected."""
    texts = {
        name: (variable, environ[variable])
        for name in _FLAGS
        if (variable := f"NICBUS_{name.upper()}") in environ
    }
    given: dict[str, str] = {}
    for name, text in _split_argv(argv):
        is_repeated = name == "cloud_provider_options" and name in given
        given[name] = f"{given[name]},{text}" if is_repeated else text
    texts.update({name: (_spelling(name), text) for name, text in given.items()})
    values: dict[str, Any] = {}
    for name, (source, text) in texts.items():
        try:
            values[name] = _convert(text, _FLAGS[name][0])
        except ValueError as error:
            raise ValueError(f"{source} is {text!r}: {error}") from None
    return Settings(**values)


@functools.cache
def describe() -> list[tuple[str, str, str]]:
    """Each flag's spelling, default and meaning."""
    rows, defaults = [], Settings()
    for name, (kind, meaning) in _FLAGS.items():
        value = getattr(defaults, name)
        if get_origin(kind) is Literal:
            meaning += ": " + ", ".join(filter(None, get_args(kind)))
        if kind is float:
            value = f"{value:g}s"
        default = str(value).lower() if kind in (bool, int) else str(value or "")
        rows.append((_spelling(name), default, meaning))
    return rows


def parse(command: str, argv: Sequence[str]) -> Settings:
    """The command's settings. Exits after --help, or after saying what is wrong."""
    if {"-h", "-help", "--help"} & set(argv):
        print(f"usage: nicbus {command} [FLAG...]\n")
        print("Every command takes every flag. --some-name is also NICBUS_SOME_NAME.\n")
        for flag, default, meaning in describe():
            print(f"  {flag}{'=' + default if default else ''}\n        {meaning}")
        raise SystemExit(0)
    try:
        return read(argv, os.environ)
    except ValueError as error:
        print(f"nicbus {command}: {error}", file=sys.stderr)
        raise SystemExit(2) from None
