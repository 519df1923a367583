"""Writes YAML that kubectl reads back as the same values."""

from collections.abc import Sequence

import yaml

from nicbus_cli.manifests import loader
from nicbus_cli.manifests.multus.network import JsonObject


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.Node:
    style = None
    if any(line_break in text for line_break in "\x85\u2028\u2029"):
        style = '"'  # Unless they are escaped, YAML folds these or makes newlines of them.
    elif "\n" in text:
        style = "|"
    elif loader.plain_scalar(text) != text:
        style = '"'  # Unquoted, it would be read as a number, a boolean or null.
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_text)
_Dumper.add_multi_representer(dict, lambda dumper, value: dumper.represent_dict(value.items()))
_Dumper.add_multi_representer(list, yaml.SafeDumper.represent_list)
_Dumper.add_representer(dict, lambda dumper, value: dumper.represent_dict(value.items()))


def dump(value: object) -> str:
    return yaml.dump(value, Dumper=_Dumper, allow_unicode=True, width=2**30)


def manifests(objects: Sequence[object], values: JsonObject) -> str:
    """The chart's values go first, as a comment."""
    lines = ["nicbus's chart needs these values:", *dump(values).splitlines()] if values else []
    return "".join(f"# {line}\n" for line in lines) + "---\n".join(map(dump, objects))
