import json
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator

from nicbus_cli.manifests import validate
from nicbus_cli.manifests.checks.chart_values import is_values
from nicbus_cli.manifests.loader import documents_in
from nicbus_cli.manifests.objects import is_config

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
WRITTEN = [page for page in PAGES if page.parent.name != "reference" and page != PAGES[1]]
CHECKED_KINDS = {
    *("DeviceClass", "ResourceClaim", "ResourceClaimTemplate", "Service", "MultiNetworkPolicy"),
    *("Pod", "Job", "Deployment", "StatefulSet", "DaemonSet"),
}


def anchors(page):
    titles = re.findall(r"^#+ (.*)", re.sub(r"(?s)```.*?```", "", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_code_of_the_contributors_guide_runs():
    page = (ROOT / "docs/contributing/adding-a-setting.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    defined = {}
    for block in blocks:
        exec(textwrap.dedent(block), defined)
    stages = {name for name in vars(defined["LinkGroup"]) if not name.startswith("_")}
    assert stages <= set(vars(defined["Setting"]))
    assert defined["GROUP"].path == "interface.group"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []


def test_the_written_pages_have_at_most_20000_words():
    words = {page.name: len(page.read_text().split()) for page in WRITTEN}
    assert sum(words.values()) <= 20_000, words


def manifests_in(text):
    """Its blocks of YAML and its heredocs, and a manifest in any other kind of block."""
    for language, block in re.findall(r"(?ms)^ *```(\w*)\n(.*?)^ *```", text):
        block = textwrap.dedent(block)
        heredocs = re.findall(r"""(?ms)<<-? *['"]?(\w+)['"]?[^\n]*\n(.*?)^\1$""", block)
        if heredocs:
            yield from (body for _, body in heredocs)
        elif language in ("yaml", "yml") or re.search(r'(?m)^\W*apiVersion"?:', block):
            yield block


def test_manifests_are_found_in_blocks_and_in_heredocs():
    page = "```yaml\na: 1\n```\n1. Run\n"
    page += "   ```sh\n   kubectl apply -f - <<'EOF'\n   b: 2\n   EOF\n   ```\n"
    page += "```sh\nls\n```\n```\napiVersion: v1\n```\n"
    assert list(manifests_in(page)) == ["a: 1\n", "b: 2\n", "apiVersion: v1\n"]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(manifests_in(page.read_text()))], ids=lambda p: p.name
)
def test_every_manifest_is_valid(page, tmp_path, capsys):
    chart = Draft7Validator(json.loads((ROOT / "k8s/nicbus/values.schema.json").read_text()))
    files = []
    for number, text in enumerate(manifests_in(page.read_text())):
        for (body, _), plain in zip(documents_in(text), yaml.safe_load_all(text), strict=True):
            if is_values(body):
                # Helm lays them over the defaults, which have the keys that are required.
                faults = [e.message for e in chart.iter_errors(plain) if e.validator != "required"]
                assert faults == []
            else:
                assert is_config(body) or plain.get("kind") in CHECKED_KINDS, text
        files.append(tmp_path / f"{number}.yaml")
        files[-1].write_text(text)
    assert validate.main(["--strict", *map(str, files)]) == 0, capsys.readouterr().out


def build_site(checkout, site):
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", site]
    return subprocess.run(command, cwd=checkout, capture_output=True, text=True, check=False)


def test_the_site_has_search_and_the_linked_files_and_loads_nothing_from_the_network(tmp_path):
    done = build_site(ROOT, tmp_path)
    assert done.returncode == 0, done.stderr

    assert "ipam.perNamespace" in (tmp_path / "search/search_index.js").read_text()
    link = "../repository/k8s/examples/bond.yaml.html"
    assert f'href="{link}"' in (tmp_path / "reference/config.html").read_text()
    assert "DeviceClass" in (tmp_path / "reference" / link).read_text()
    remote = re.compile(r'<(?:script|link|img)[^>]* (?:src|href)="(?:https?:)?//[^"]*')
    assert [
        url for page in tmp_path.rglob("*.html") for url in remote.findall(page.read_text())
    ] == []


def test_a_broken_link_or_anchor_fails_the_site(tmp_path):
    (tmp_path / "docs").mkdir()
    shutil.copytree(ROOT / "docgen", tmp_path / "docgen")
    (tmp_path / "mkdocs.yml").write_text((ROOT / "mkdocs.yml").read_text().partition("\nnav:")[0])
    (tmp_path / "README.md").write_text("# Top\n\n[sound](docs/page.md#page)\n")
    links = ("gone.md", "../README.md#gone", "../k8s/gone.yaml")
    (tmp_path / "docs/page.md").write_text("# Page\n\n" + " ".join(f"[a]({to})" for to in links))

    done = build_site(tmp_path, tmp_path / "site")

    warnings = [line for line in done.stderr.splitlines() if line.startswith("WARNING")]
    assert (done.returncode, len(warnings)) == (1, len(links)), done.stderr
    assert all("gone" in line for line in warnings)
