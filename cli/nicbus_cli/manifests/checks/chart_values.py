"""Checks the flags in a values file of the chart."""

from collections.abc import Iterator

from nicbus.base import cel
from nicbus.config.faults import show
from nicbus.kube import selectors
from nicbus.settings import vf_rules
from nicbus.settings.model import Settings
from nicbus_cli.manifests.checks.expressions import attribute_faults
from nicbus_cli.manifests.loader import Map, Seq
from nicbus_cli.manifests.objects import Document, Finding, at, is_config

_CHART_KEYS = {"args", "image", "deviceClass", "logVerbosity", "containerResources", "extraArgs"}
_CEL_FLAGS = ("filter", "share")
_LIST_SETTINGS = {
    "claimFields": "claim_fields",
    "reservedSubnets": "reserved_subnets",
    "clusterSubnets": "cluster_subnets",
}


def is_values(body: object) -> bool:
    return isinstance(body, Map) and not _CHART_KEYS.isdisjoint(body) and not is_config(body)


def findings(document: Document) -> Iterator[Finding]:
    yield from _extra_args(document)
    if not isinstance(args := at(document.body, "args"), Map):
        return
    for key, value in args.items():
        texts = [str(item) for item in value] if isinstance(value, list) else [str(value or "")]
        try:
            _parse_arg(key, value, texts)
        except ValueError as error:
            message = f"args.{key} is {show(value)}: {error}"
            yield document.finding(args.lines[key], "error", message)
        else:
            names = (name for text in texts for name in selectors.names_in_filter(text))
            yield from attribute_faults(document, args.lines[key], f"args.{key}", names)


def _parse_arg(key: str, value: object, texts: list[str]) -> None:
    """Raises the ValueError that a service would stop with."""
    if key in _CEL_FLAGS and isinstance(value, str) and value.strip():
        cel.compile(value)
    elif key == "unlistedClaims" and value not in (None, "", "refuse", "allow"):
        raise ValueError("use refuse or allow")
    elif key == "sriovVFs":
        vf_rules.parse("; ".join(texts))
    elif key in _LIST_SETTINGS:
        words = (word.strip() for text in texts for word in text.split(","))
        Settings(**{_LIST_SETTINGS[key]: tuple(filter(None, words))})  # type: ignore[arg-type]


def _extra_args(document: Document) -> Iterator[Finding]:
    if not isinstance(words := at(document.body, "extraArgs"), Seq):
        return
    for word, line in zip(words, words.lines, strict=True):
        flag, _, value = str(word).partition("=")
        try:
            if flag.lstrip("-") in _CEL_FLAGS and value.strip():
                cel.compile(value)
        except ValueError as error:
            yield document.finding(line, "error", f"extraArgs has {show(word)}: {error}")
