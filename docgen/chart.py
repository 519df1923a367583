"""The chart's values: their names from values.schema.json, and the rest from values.yaml."""

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from docgen.markdown import code, table
from docgen.notes import ROOT, Notes
from nicbus.settings import flags

CHART = ROOT / "k8s/nicbus"


def _comments(text: str) -> dict[str, str]:
    """The comment right above each key, by the key's path."""
    lines, comments = text.splitlines(), {}

    def walk(node: yaml.Node | None, prefix: str) -> None:
        if isinstance(node, yaml.MappingNode) and not node.flow_style:
            for key, value in node.value:
                first = last = key.start_mark.line
                while re.match(r"\s*# \S", lines[first - 1]):
                    first -= 1
                words = " ".join(line.strip()[2:] for line in lines[first:last])
                comments[prefix + key.value] = words
                walk(value, f"{prefix}{key.value}.")

    walk(yaml.compose(text), "")
    return comments


def _shown(value: object) -> str:
    if isinstance(value, str) and value:
        return code(value)
    return code(yaml.safe_dump([value], default_flow_style=True, sort_keys=False, width=999)[1:-2])


def value_rows(notes: Notes, text: str, schema: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    """A value that only the schema has, and so has no default, is described there."""
    comments = _comments(text)

    def walk(
        values: dict[str, Any], rules: dict[str, Any], at: str
    ) -> Iterator[tuple[str, str, str]]:
        properties = rules.get("properties", {})
        for key in dict.fromkeys([*values, *properties]):
            path, rule = at + key, properties.get(key, {})
            meaning = comments.get(path) or rule.get("description", "")
            if meaning.startswith("Gone:"):  # It is accepted only so that Helm can say what to do.
                continue
            if meaning:
                yield code(path), _shown(values[key]) if key in values else "", meaning
            elif rule.get("properties") or any(name.startswith(f"{path}.") for name in comments):
                yield from walk(values.get(key, {}), rule, f"{path}.")
            else:
                notes.fault(f"values.yaml: {path} has no description: write a comment above it")

    return walk(yaml.safe_load(text), schema, "")


def _arg_rows(text: str, schema: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    examples = dict(re.findall(r"(?m)^#  (\w+): (.*)", text))
    by_letters = {flag.replace("-", ""): flag for flag, _, _ in flags.describe()}
    for key in schema["properties"]["args"]["properties"]:
        yield code(f"args.{key}"), code(by_letters[key.lower()]), code(examples[key])


def page(notes: Notes) -> Iterator[str]:
    text = (CHART / "values.yaml").read_text()
    schema = json.loads((CHART / "values.schema.json").read_text())
    yield "# Chart values"
    yield re.sub(r"(?m)^# ", "", text.partition("\n\n")[0])
    yield "The source is [values.yaml](../../k8s/nicbus/values.yaml)."
    yield table(("Value", "Default", "Meaning"), value_rows(notes, text, schema))
    yield "## args"
    yield "Each sets one of [the services' flags](commands.md#the-services-flags)."
    yield table(("Value", "Flag", "Example"), _arg_rows(text, schema))
