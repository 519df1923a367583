"""The metrics, from where each is declared or written, and the chart's alerts."""

import ast
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml
from prometheus_client.parser import text_string_to_metric_families

from docgen.chart import CHART
from docgen.markdown import code, codes, table
from docgen.notes import Notes, literal, name_of
from nicbus_controller.pools.rules import Cause
from nicbus_events import scrape
from nicbus_netagent import device_metrics

_NAME = re.compile(r"(nicbus|dranet)_[a-z]+_[a-z_]*[a-z]")
_TYPES = {
    "Counter": "counter",
    "CounterMetricFamily": "counter",
    "Gauge": "gauge",
    "GaugeMetricFamily": "gauge",
    "Histogram": "histogram",
}


class _Metric(NamedTuple):
    name: str
    type: str
    labels: list[str]
    help: str


def _value(notes: Notes, file: str, node: ast.expr) -> Any:
    """A literal, in which a variable stands for what was last assigned to it."""
    match node:
        case ast.Name(name):
            earlier = (
                other
                for _, other in notes.nodes(file)
                if isinstance(other, ast.Assign) and other.lineno < node.lineno
                if ast.unparse(other.targets[0]) == name
            )
            return _value(notes, file, max(earlier, key=lambda other: other.lineno).value)
        case ast.List([ast.Starred(first), *rest]):
            return [*_value(notes, file, first), *map(ast.literal_eval, rest)]
    return ast.literal_eval(node)


def _declared(notes: Notes) -> Iterator[tuple[str, _Metric]]:
    for file, call in notes.calls(*_TYPES):
        if name := literal(call, 0):
            given = [*call.args[2:], *(k.value for k in call.keywords if k.arg == "labels")]
            labels = _value(notes, file, given[0]) if given else []
            about = _value(notes, file, call.args[1])
            yield file, _Metric(name, _TYPES[name_of(call)], labels, about)


def _written(text: str) -> Iterator[_Metric]:
    for family in text_string_to_metric_families(text):
        sample = family.samples[0]
        labels = [label for label in sample.labels if label != "service"]
        yield _Metric(sample.name, family.type, labels, family.documentation)


def _row(notes: Notes, metric: _Metric) -> tuple[str, ...]:
    if not metric.help:
        notes.fault(f"{metric.name} has no help text")
    note = notes.optional("metric", metric.name)
    labels = note.qualifier or codes(metric.labels)
    return code(metric.name), metric.type, labels, f"{metric.help} {note.text}"


def _table(notes: Notes, metrics: list[_Metric]) -> str:
    rows = (_row(notes, metric) for metric in sorted(metrics))
    return table(("Metric", "Type", "Labels", "Meaning"), rows)


def _plain(template: str) -> str:
    return re.sub(r"\{\{ \$labels\.(\w+) \}\}", lambda label: label[1].upper(), template)


def _alerts() -> Iterator[str]:
    for path in sorted(CHART.glob("files/*alerts.yaml")):
        for group in yaml.safe_load(path.read_text())["groups"]:
            for rule in group["rules"]:
                summary, advice = (
                    _plain(rule["annotations"][k]) for k in ("summary", "description")
                )
                lasting = f", after {rule['for']}" if "for" in rule else ""
                yield f"### {rule['alert']}"
                yield f"{rule['labels']['severity'].title()}{lasting}: {summary}. {advice}"
                yield f"```\n{rule['expr']}\n```"


def page(notes: Notes) -> Iterator[str]:
    declared = list(_declared(notes))
    of_controller = [metric for file, metric in declared if file.startswith("services/controller")]
    of_node = [metric for _, metric in declared if metric not in of_controller]
    of_node += _written(scrape.merge({"events": ""}, with_pods=True))
    of_devices = [
        _Metric(name, device_metrics.type_of(name), [], about)
        for name, about in device_metrics.FAMILIES.items()
    ]
    known = {metric.name for metric in (*of_controller, *of_node, *of_devices)}
    for file, node in notes.nodes():
        text = str(node.value) if isinstance(node, ast.Constant) else ""
        if _NAME.fullmatch(text) and text not in known:
            notes.fault(f"{file}: the metric {text} has no description")

    yield from (notes.section("Metrics", 1), "## The services", _table(notes, of_node))
    yield from (notes.section("Devices and pools"), _table(notes, of_devices))
    yield from (notes.section("The controller"), _table(notes, of_controller))
    yield notes.section("What the controller frees", 3)
    causes = ((code(cause), notes.on_member(Cause, cause.name)) for cause in Cause)
    yield table(("Cause", "What is freed"), causes)
    yield "## Alerts"
    yield (
        "`monitoring.alerts` installs these rules, from [alerts.yaml](../../k8s/nicbus/files/"
        "alerts.yaml) and [controller-alerts.yaml](../../k8s/nicbus/files/controller-alerts.yaml). "
        "A word in capitals stands for the value of that label."
    )
    yield from _alerts()
