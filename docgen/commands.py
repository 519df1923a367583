"""The commands and their flags, from their parsers."""

import argparse
import ast
import importlib
import re
from collections.abc import Callable, Iterator

from docgen import json_fields
from docgen.markdown import code, codes, sentence, table
from docgen.notes import ROOT, Note, Notes, file_of, literal
from nicbus.settings import flags
from nicbus.settings.model import Settings
from nicbus_cli import main as cli
from nicbus_cli.cluster import answer, check, command, comparison, connections, get, rows, service
from nicbus_cli.fabric import model, report_json
from nicbus_cli.node import devices, status, traffic_lines
from nicbus_lab import cli as lab

_CLUSTER_FLAGS = {action.dest for action in command.make_parser("", "")._actions}
_GET_ROWS = {
    "devices": rows.DeviceRow,
    "claims": rows.ClaimRow,
    "addresses": rows.AddressRow,
    "pools": rows.PoolRow,
    "nodes": rows.NodeRow,
}
# What each command prints as JSON.
_JSON: dict[str, dict[str, type]] = {
    "get": {f"Each item of `get {kind} -o json`": _GET_ROWS[kind] for kind in get.KINDS},
    "explain": {
        "`-o json` for a pod, a claim or a workload": answer.Explanation,
        "`-o json` for a Service": service.ServiceExplanation,
        "`-o json` with `--to`": connections.Answer,
    },
    "check": {"`-o json`": check.Result},
    "test": {"`-o json`": report_json.ReportJson},
    "status": {"`--json`": status.Report},
    "devices": {"Each item of the list that `--json` prints": devices.Entry},
    "tap": {"Each line of `--json`": traffic_lines.Line},
}


def _spelling(action: argparse.Action) -> str:
    value = "|".join(action.choices or ()) or action.metavar or action.dest.upper()
    if not action.option_strings:
        return code(value)
    *short, long = action.option_strings
    suffix = {"0": "", "?": f"[={value}]"}.get(str(action.nargs), f" {value}")
    return codes([*short, long + suffix])


def _flag_rows(
    notes: Notes, actions: list[argparse.Action], file: str
) -> Iterator[tuple[str, str, str]]:
    for action in sorted(actions, key=lambda action: bool(action.option_strings)):
        if action.dest == "help" or action.help == argparse.SUPPRESS:
            continue
        name = action.option_strings[-1] if action.option_strings else action.dest
        if not action.help:
            notes.fault(f"{file}: {name} has no help")
        meaning = sentence((action.help or "").replace(" (%(default)s)", ""))
        default = action.default if "%(default)s" in (action.help or "") else ""
        yield (
            _spelling(action),
            code(default),
            f"{meaning} {notes.optional('flag', name, file).text}",
        )


def _flags(notes: Notes, actions: list[argparse.Action], file: str) -> str:
    return table(("Argument", "Default", "Meaning"), _flag_rows(notes, actions, file))


def _named(header: tuple[str, str], entries: list[Note]) -> str:
    return table(header, ((code(note.name), note.text) for note in entries))


def _exits(notes: Notes, file: str) -> str:
    entries = [notes.optional("exit", str(number), file) for number in range(256)]
    return _named(("Exit status", "When"), [note for note in entries if note.text])


def _usage(parser: argparse.ArgumentParser) -> str:
    words = [parser.prog, "[FLAG...]"]
    for action in parser._actions:
        if not action.option_strings and action.help != argparse.SUPPRESS:
            name = action.metavar or action.dest.upper()
            words.append({"*": f"[{name}...]", "?": f"[{name}]"}.get(str(action.nargs), str(name)))
    return f"```\n{' '.join(words)}\n```"


def _checks(notes: Notes) -> Iterator[str]:
    calls = notes.calls("Finding", under="cli/nicbus_cli/cluster/")
    names = [*(literal(call, 2, "check") for _, call in calls), *comparison.COMPARED]
    yield _named(("Check", "Finds"), notes.each("finding", sorted(names)))


def _probes(notes: Notes) -> Iterator[str]:
    checks = ((code(kind), notes.on_member(model.Check, kind.name)) for kind in model.Check)
    yield table(("Check", "Fails when"), checks)
    calls = notes.calls("Part", "Finding", under="cli/nicbus_cli/fabric/")
    kinds = notes.words("cause", (literal(call, 0, "kind") for _, call in calls), "cli/")
    yield _named(("Kind of finding", "The pairs that fail"), kinds)


_TABLES: dict[str, Callable[[Notes], Iterator[str]]] = {"check": _checks, "test": _probes}


def _command(notes: Notes, name: str, module_name: str, summary: str) -> Iterator[str]:
    module = importlib.import_module(module_name)
    file = file_of(module)
    yield f"## nicbus {name}"
    about = notes.optional("", "main", file).text
    if "argparse" not in vars(module):
        yield f"{sentence(summary)} It takes [the services' flags](#the-services-flags)."
        yield from (about, _exits(notes, file))
        return
    parser = module.build_parser()
    yield from (_usage(parser), sentence(parser.description), about)
    actions = parser._actions
    if any(action.dest == "context" for action in actions):
        actions = [action for action in actions if action.dest not in _CLUSTER_FLAGS]
        yield "It takes [the flags for a cluster](#reading-a-cluster)."
    yield from (sentence(parser.epilog or ""), _flags(notes, actions, file))
    if not (exits := _exits(notes, file)):
        notes.fault(f"{file}: describe the exit statuses, as in `#: @exit 0: ...`")
    yield exits
    yield from _TABLES[name](notes) if name in _TABLES else ()
    if name not in _JSON and any("json" in (a.dest, *(a.choices or ())) for a in actions):
        notes.fault(f"docgen/commands.py: name the type that `nicbus {name}` prints as JSON")
    for title, shape in _JSON.get(name, {}).items():
        yield from (f"{title} has these fields:", json_fields.fields(notes, shape))


def _lab() -> Iterator[str]:
    yield "## nicbus lab"
    yield "It needs root and a checkout. [The lab](../contributing/lab.md) shows it in use."
    (commands,) = (action for action in lab.parser()._actions if isinstance(action.choices, dict))
    assert isinstance(commands.choices, dict)
    listed = []
    for name, parser in commands.choices.items():
        listed.append((f"**`{name}`**", sentence(parser.description)))
        own = (action for action in parser._actions[1:] if action.option_strings)
        listed += ((_spelling(action), sentence(action.help)) for action in own)
    yield table(("Subcommand or flag", "Meaning"), listed)


def _make(notes: Notes) -> Iterator[str]:
    """A target's or a variable's description is the `##` comment on or above its line."""
    text = (ROOT / "Makefile").read_text()
    targets = re.findall(r"(?m)^([a-z-]+):.*## (.*)", text)
    yield from ("## make", "These work in a checkout, and set up what they need.")
    yield table(("Target", "Purpose"), ((code(f"make {n}"), sentence(t)) for n, t in targets))
    variables = re.findall(r"(?m)^(?:## (.*)\n)?([A-Z_]+) \?= *(.*)", text)
    for about, name, _ in variables:
        if not about:
            notes.fault(f"Makefile: {name} has no description: write `## ...` above it")
    listed = ((code(name), code(default), about) for about, name, default in variables)
    yield table(("Variable", "Default", "Meaning"), listed)


def _variables(notes: Notes) -> list[Note]:
    """Those that any code reads by name must be among them."""
    described = notes.entries("variable")
    for file, call in notes.calls("get", "getenv"):
        is_read = re.search(r"\b(environ\.get|getenv)$", ast.unparse(call.func))
        if is_read and (name := literal(call, 0)) and name not in (n.name for n in described):
            notes.fault(f"{file}: write `#: @variable {name}: ...`")
    return sorted(described, key=lambda note: note.name)


def page(notes: Notes) -> Iterator[str]:
    yield from ("# Commands and flags", notes.optional("", "main", file_of(cli)).text)
    links = {name: f"#nicbus-{name}" for name in cli.COMMANDS} | {"demo": "../contributing/lab.md"}
    summaries = ((f"[`{n}`]({links[n]})", sentence(text)) for n, (_, text) in cli.COMMANDS.items())
    yield from (table(("Command", "Purpose"), summaries), _exits(notes, file_of(cli)))
    yield notes.section("Reading a cluster")
    yield _flags(notes, command.make_parser("", "")._actions, file_of(command))
    yield notes.section("Kubeconfigs", 3)
    yield notes.section("Looking at a node")
    for name, (module, summary) in cli.COMMANDS.items():
        if not module.startswith("nicbus_lab"):
            yield from _command(notes, name, module, summary)
    yield from _lab()
    yield notes.section("The services' flags")
    described = []
    for flag, default, meaning in flags.describe():
        if not meaning:
            notes.fault(f"{flag} has no description")
        more = notes.optional("flag", flag, file_of(Settings)).text
        described.append((code(flag), code(default), f"{sentence(meaning)} {more}"))
    yield table(("Flag", "Default", "Meaning"), described)
    yield from ("## Environment variables", _named(("Variable", "Meaning"), _variables(notes)))
    yield from _make(notes)
