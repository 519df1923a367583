"""The report as one HTML file that loads nothing. heat_map.js draws the maps from its data."""

import base64
import hashlib
import html
import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from importlib import resources

from nicbus.base.text import escape
from nicbus_cli.cluster.command import natural
from nicbus_cli.fabric import output
from nicbus_cli.fabric.model import Check, Link, Pair, Report

_PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<title>{title}</title>
<style>{style}</style>
</head>
<body>
<h1>{title} <span class="verdict {verdict}">{verdict}</span></h1>
<p>{summary}</p>
{notes}
{causes}
<h2>Rails</h2>
{rails}
<h2>Node by node</h2>
<noscript><p>The heat maps need JavaScript.</p></noscript>
<div id="legend"></div>
<div id="maps"></div>
<div id="tip" hidden></div>
<script id="data" type="application/json">{data}</script>
<script>{script}</script>
</body>
</html>"""


def _text(text: str) -> str:
    return html.escape(escape(text))


def _table(header: Sequence[str], rows: Iterable[Sequence[str]], kind: str = "") -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{_text(cell) or '-'}</{tag}>" for cell in cells) + "</tr>"

    lines = "\n".join([row("th", header), *(row("td", cells) for cells in rows)])
    return f'<div class="scroll"><table class="{kind}">\n{lines}\n</table></div>'


def _cell(pair: Pair, positions: dict[str, int]) -> list[object]:
    symptoms = "; ".join(filter(None, pair.results.values()))
    loss = round(100 * pair.lost / pair.sent, 2) if pair.sent else None
    figures = (pair.round_trip_us, loss, pair.gbps.get(Check.TCP), pair.gbps.get(Check.RDMA))
    return [positions[pair.a.node], positions[pair.b.node], escape(symptoms), *figures]


def _maps(report: Report) -> list[dict[str, object]]:
    """Each rail's nodes in the order of their switches, so that a switch's fault is a block."""
    verdicts, nodes = report.verdicts(), report.nodes
    pairs: dict[str, list[Pair]] = defaultdict(list)
    for pair in report.pairs:
        if pair.a.rail == pair.b.rail:
            pairs[pair.a.rail].append(pair)
    maps: list[dict[str, object]] = []
    for rail in report.rails:
        own = {link.node: link for link in report.links if link.rail == rail}
        links = [own.get(node, Link(node, rail)) for node in nodes]
        links.sort(key=lambda link: (not link.switch, natural(link.switch), natural(link.node)))
        positions = {link.node: position for position, link in enumerate(links)}
        rows = [
            [link.node, escape(link.switch), escape(link.port), verdicts.get(link, "untested")]
            for link in links
        ]
        cells = [_cell(pair, positions) for pair in pairs[rail]]
        maps.append({"rail": escape(rail), "links": rows, "cells": cells})
    return maps


def _allowed(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def render(report: Report) -> str:
    files = resources.files("nicbus_cli.fabric")
    style, script = (files.joinpath(name).read_text() for name in ("page.css", "heat_map.js"))
    causes = output.causes(report)
    page = _PAGE.format(
        policy=f"default-src 'none'; style-src {_allowed(style)}; script-src {_allowed(script)}",
        title=_text(f"nicbus test {report.class_name}"),
        verdict=report.verdict,
        summary=_text(f"{output.summary(report)} It began at {report.started_at}."),
        notes="\n".join(f'<p class="note">{_text(note)}</p>' for note in report.notes),
        causes=f"<h2>Causes</h2>{_table(['KIND', 'WHERE', 'WHAT'], causes, 'causes')}"
        * bool(causes),
        rails=_table(*output.rails_table(report)),
        # With no "<" in it, no name can end the element.
        data=json.dumps(_maps(report), separators=(",", ":")).replace("<", "\\u003c"),
        style=style,
        script=script,
    )
    return page.encode("ascii", "xmlcharrefreplace").decode()
