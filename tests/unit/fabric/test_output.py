"""Each form of the report, with names from LLDP that mean harm."""

import json
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from nicbus_cli.fabric import command, output, page, report_json
from nicbus_cli.fabric.model import Untested
from tests.support import fabrics

HOSTILE = '</script><img src=x onerror="alert(1)">\x1b[2J\x00\n]]>&\u202e\u00e9{data}'


@pytest.fixture
def report():
    links = [link._replace(switch=HOSTILE, port=HOSTILE) for link in fabrics.invent(3, 2, 3)]
    report = fabrics.run(links, lambda a, b: ["dead"] * (links[0] in (a, b)))
    report.untested.append(Untested("gpu9", f"it is busy with {HOSTILE}"))
    return report


def test_the_table_has_nothing_that_a_terminal_acts_on(report, capsys):
    output.print_text(report)
    printed = capsys.readouterr().out
    assert all(line.isprintable() for line in printed.split("\n"))
    assert re.search(r"^rail0 +2/3 +1/3 +ipv4 +0.00%", printed, re.MULTILINE)
    assert "Failed, with 1 finding and 1 node not fully tested: class rails on 4 nodes" in printed


def test_json_has_the_names_as_they_are(report):
    result = json.loads(json.dumps(report_json.as_json(report)))
    [finding] = result["findings"]
    assert (result["result"], finding["checks"], finding["failedPairs"]) == ("failed", ["ipv4"], 2)
    assert finding["links"][0]["switch"] == HOSTILE
    assert [link["result"] for link in result["links"]] == ["failed"] + ["passed"] * 5


def test_junit_counts_an_untested_node_as_an_error(report):
    [suite] = ElementTree.fromstring(output.as_junit(report))
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["7", "1", "1"]
    assert [len(suite.findall(f"testcase/{tag}")) for tag in ("failure", "error")] == [1, 1]


def test_the_page_loads_nothing_and_no_name_becomes_an_element(report):
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed(page.render(report))

    assert [tag for tag, _ in tags].count("script") == 2
    assert not [tag for tag, attributes in tags if {"src", "href", "onerror"} & set(attributes)]
    [maps] = [json.loads(text) for text in texts if text.startswith('[{"rail"')]
    assert [(len(m["links"]), sum(bool(cell[2]) for cell in m["cells"])) for m in maps] == [
        (4, 2),
        (4, 0),
    ]
    assert maps[0]["links"][0][1].startswith("</script><img")


@pytest.mark.parametrize(
    ("argv", "words"),
    [
        ("../x", "is not a Kubernetes name"),
        ("rails --bandwidth", "need --image"),
        ("rails --min-bandwidth=1G", "needs --bandwidth or --rdma"),
        ("rails --rdma --image=x --min-bandwidth=fast", "as in 350G"),
        ("rails --packets=0", "from 1 to 10000"),
        ("rails --taint --untaint", "not allowed with"),
    ],
)
def test_wrong_usage_is_named(argv, words, capsys):
    with pytest.raises(SystemExit, match="2"):
        command.main(argv.split())
    assert words in capsys.readouterr().err
