"""docs/reference is what the code gives, and nothing new can be left out of it."""

import re

import pytest

from docgen import chart
from docgen.notes import ROOT, Notes, Undescribed
from docgen.pages import MARK, generate
from nicbus.config.schema import schema
from nicbus_cli.cluster import in_use


@pytest.fixture(scope="module")
def notes():
    return Notes.of_checkout()


@pytest.fixture(scope="module")
def files(notes):
    return generate(notes)


def test_no_page_has_drifted_from_the_code(files):
    stale = [name for name, text in files.items() if (ROOT / name).read_text() != text]
    assert stale == [], "run `make reference`"
    for page in (ROOT / "docs/reference").iterdir():
        assert files[f"docs/reference/{page.name}"].startswith(f"{MARK}\n")


def paths_in(node, prefix=""):
    """The whole path of each key in a schema, such as `routes[].gateway`."""
    for key, inner in node.get("properties", {}).items():
        yield prefix + key
        yield from paths_in(inner, f"{prefix}{key}.")
        yield from paths_in(inner.get("items", {}), f"{prefix}{key}[].")


def test_the_config_page_has_every_key_of_the_schema_by_its_whole_path(files):
    shown = re.findall(r"(?m)^(?:#+ |\| `)([\w.\[\]]+)", files["docs/reference/config.md"])
    assert set(paths_in(schema())) - set(shown) == {"apiVersion", "kind"}


def test_every_attribute_that_a_cloud_is_tested_for_is_listed(files):
    """A cloud makes up its names as it runs, and its tests compare whole sets of attributes."""
    tests = "".join(path.read_text() for path in (ROOT / "tests/unit/providers").glob("*.py"))
    names = set(re.findall(r'"(\w+\.dra\.net/\w+)"', tests))
    assert "gce.dra.net/machineType" in names
    assert {
        name for name in names if f"`{name}`" not in files["docs/reference/attributes.md"]
    } == set()


def test_whatever_is_new_and_undescribed_or_described_and_gone_is_named(notes, monkeypatch):
    new_code = """
LABEL = f"{DRIVER}/new-label"
FAULT = Unhealthy("NewFault", "")
COUNT = Counter("nicbus_new_things_total", "")
service.check("new-check", True)
os.environ.get("NEW_VARIABLE")
#: @field interface.goneField: It has gone.
"""
    sources = dict(notes.sources) | {"services/plugin/new.py": new_code}
    for file, key in (
        ("nicbus/base/reasons.py", "DEVICE_LOST"),
        ("cli/nicbus_cli/cluster/rows.py", "usedBy"),
    ):
        sources[file] = re.sub(rf"(?: *#:.*\n)+(?= *{key}\b)", "", sources[file])
    parser = in_use.build_parser()
    parser.add_argument("--new-flag")
    monkeypatch.setattr(in_use, "build_parser", lambda: parser)

    with pytest.raises(Undescribed) as error:
        generate(Notes(sources))

    names = ("dra.net/new-label", "NewFault", "nicbus_new_things_total", "new-check")
    names += ("NEW_VARIABLE", "goneField", "DEVICE_LOST", "usedBy", "--new-flag")
    assert [name for name in names if name not in str(error.value)] == []


def test_a_chart_value_needs_a_comment():
    notes = Notes({})
    values = "\nimage:\n  # Its tag.\n  tag: ''\n  digest: ''\n"
    rows = list(chart.value_rows(notes, values, {"properties": {"onlyInTheSchema": {}}}))
    assert rows == [("`image.tag`", "`''`", "Its tag.")]
    with pytest.raises(Undescribed, match=r"(?s)image\.digest has no.*onlyInTheSchema has no"):
        notes.check()
