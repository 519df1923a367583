"""Checks the flags in a values file of the chart."""

from collections.abc import Iterator

from nicbus.base import cel
from nicbus.config.faults import show
from nicbus.kube import selectors
from nicbus.settings import vf_rules
from nicbus.settings.model import Settings
from nicbus_cli.manifests.objects import Document, Finding, at, is_config
from nicbus_cli.manifests.reading import Map, Seq
from nicbus_cli.manifests.selecting import attribute_faults

_KEYS = {"args", "image", "deviceClass", "logVerbosity", "containerResources", "extraArgs"}
_LISTS = {
    "claimFields": "claim_fields",
    "reservedSubnets": "reserved_subnets",
    "clusterSubnets": "cluster_subnets",
}


def is_values(body: object) -> bool:
    return isinstance(body, Map) and not _KEYS.isdisjoint(body) and not is_config(body)


def findings(document: Document) -> Iterator[Finding]:
    yield from _extra_args(document)
    args = at(document.body, "args")
    for key, value in args.items() if isinstance(args, Map) else ():
        assert isinstance(args, Map)
        texts = [str(one) for one in value] if isinstance(value, list) else [str(value or "")]
        try:
            if key in ("filter", "share") and isinstance(value, str) and value.strip():
                cel.compile(value)
            elif key == "sriovVFs":
                vf_rules.parse("; ".join(texts))
            elif key in _LISTS:
                words = (word.strip() for text in texts for word in text.split(","))
                Settings(**{_LISTS[key]: tuple(filter(None, words))})  # type: ignore[arg-type]
        except ValueError as error:
            yield document.finding(
                args.lines[key], "error", f"args.{key} is {show(value)}: {error}"
            )
        else:
            names = (name for text in texts for name in selectors.names_in_filter(text))
            yield from attribute_faults(document, args.lines[key], f"args.{key}", names)


def _extra_args(document: Document) -> Iterator[Finding]:
    words = at(document.body, "extraArgs")
    for word, line in zip(words, words.lines, strict=True) if isinstance(words, Seq) else ():
        flag, _, value = str(word).partition("=")
        try:
            if flag.lstrip("-") in ("filter", "share") and value.strip():
                cel.compile(value)
        except ValueError as error:
            yield document.finding(line, "error", f"extraArgs has {show(word)}: {error}")
