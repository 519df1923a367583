import re
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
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
