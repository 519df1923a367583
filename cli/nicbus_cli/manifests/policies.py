"""A MultiNetworkPolicy in a file, read as the plugin will read it."""

import json
import re

from nicbus.kube.network_policies import POLICY_FOR
from nicbus.policy.model import Fault, Policy
from nicbus.policy.parse import parse
from nicbus_cli.manifests.loader import Map, Seq
from nicbus_cli.manifests.objects import Document, at, text_at


def annotation_of(document: Document) -> str:
    return text_at(document.body, "metadata", "annotations", POLICY_FOR)


def policy_of(document: Document) -> Policy:
    spec = json.dumps(at(document.body, "spec"), default=str).encode()
    return parse(document.namespace or "default", document.name, annotation_of(document), spec)


def line_at(document: Document, *keys: str) -> int:
    """The line of the innermost of these nested keys and indexes that the document has."""
    value, line = document.body, document.line
    for key in keys:
        if isinstance(value, Map) and key in value:
            line, value = value.lines[key], value[key]
        elif isinstance(value, Seq) and key.isdecimal() and int(key) < len(value):
            line, value = value.lines[int(key)], value[int(key)]
        else:
            break
    return line


def annotation_line(document: Document) -> int:
    return line_at(document, "metadata", "annotations", POLICY_FOR)


def line_of(document: Document, fault: Fault) -> int:
    unknown_keys = re.findall("unknown field `([^`]*)`", fault.message)
    return line_at(document, "spec", *re.findall(r"\w+", fault.place), *unknown_keys)
