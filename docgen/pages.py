"""The list of the generated files."""

import json

from docgen import attributes, chart, commands, config, events, metrics
from docgen.notes import Notes
from nicbus.config.schema import schema

MARK = "*Generated from the code by `make reference`. To change this page, change its source.*"

_PAGES = {
    "commands": commands.page,
    "config": config.page,
    "chart-values": chart.page,
    "attributes": attributes.page,
    "events": events.page,
    "metrics": metrics.page,
}


def generate(notes: Notes | None = None) -> dict[str, str]:
    """Each file's text by its path. Raises Undescribed, also for a note that describes nothing."""
    notes = notes or Notes.of_checkout()
    files = {
        f"docs/reference/{name}.md": "\n\n".join([MARK, *filter(None, page(notes))]) + "\n"
        for name, page in _PAGES.items()
    }
    notes.check()
    return files | {"docs/config.schema.json": json.dumps(schema(), indent=2) + "\n"}
