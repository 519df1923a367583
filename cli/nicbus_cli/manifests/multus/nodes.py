"""Which nodes something holds for: as CEL over `node`, and as a pod's node affinity."""

import json

from nicbus_cli.manifests.loader import Map
from nicbus_cli.manifests.multus.network import JsonObject, any_of
from nicbus_cli.manifests.multus.source import InputObject
from nicbus_cli.manifests.objects import at

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def has_label(key: str, values: list[str]) -> str:
    quoted = json.dumps(key)
    return f"{quoted} in node.labels && node.labels[{quoted}] in {json.dumps(values)}"


def condition(selector: InputObject) -> str:
    """CEL for a NodeSelector. Empty if it has no terms."""
    terms = []
    for term in selector.children("nodeSelectorTerms"):
        clauses = [_clause(entry, of_name=False) for entry in term.children("matchExpressions")]
        clauses += (_clause(entry, of_name=True) for entry in term.children("matchFields"))
        terms.append(" && ".join(clauses) or "false")
    return any_of(terms) if terms else ""


def _clause(entry: InputObject, *, of_name: bool) -> str:
    key, values = entry.text("key"), entry.texts("values")
    is_in = f"node.name in {json.dumps(values)}" if of_name else has_label(key, values)
    exists = f"{json.dumps(key)} in node.labels"
    by_operator = {
        "In": is_in,
        "NotIn": f"!({is_in})",
        "Exists": exists,
        "DoesNotExist": f"!({exists})",
    }
    if (operator := entry.text("operator")) not in by_operator:
        entry.lost("operator", f"convert knows {', '.join(by_operator)}")
    return by_operator.get(operator, "true")


def label_term(labels: dict[str, str]) -> JsonObject:
    matches = [{"key": key, "operator": "In", "values": [value]} for key, value in labels.items()]
    return {"matchExpressions": matches}


def name_term(node: str) -> JsonObject:
    return {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}


def require(spec: Map, terms: list[JsonObject]) -> None:
    """Let the pod run only where one of the terms holds, and its own affinity too."""
    own = at(spec, "affinity", "nodeAffinity", _REQUIRED, "nodeSelectorTerms")
    own_terms = [term for term in own if isinstance(term, dict)] if isinstance(own, list) else []
    # An empty term matches no node, and so must stay empty.
    both = [_both(first, second) for first in own_terms if first for second in terms]
    # Copies, since a YAML alias may share these with another object.
    affinity = spec["affinity"] = _copy(spec.get("affinity"))
    node_affinity = affinity["nodeAffinity"] = _copy(affinity.get("nodeAffinity"))
    node_affinity[_REQUIRED] = selector = _copy(None)
    selector["nodeSelectorTerms"] = both or own_terms or terms


def _copy(value: object) -> Map:
    return value.copied() if isinstance(value, Map) else Map(0, [])


def _both(first: JsonObject, second: JsonObject) -> JsonObject:
    joined = dict(first)
    for key, matches in second.items():
        before = joined.get(key)
        joined[key] = [*(before if isinstance(before, list) else ()), *matches]
    return joined
