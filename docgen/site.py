"""MkDocs's hooks, by which a link to any file of the repository works on the site too.

A file outside docs/ that a page links to becomes a page under repository/, so the site needs
neither a network nor a forge.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

_LINK = re.compile(r"(?<=\]\()(?!\w+:)([^)#\s]+)")
_FENCED = re.compile(r"(?ms)^( *```.*?^ *```)")


class _Site:
    def __init__(self, config: MkDocsConfig) -> None:
        self.docs = Path(config.docs_dir).resolve()
        self.root = self.docs.parent

    def uri_of(self, path: Path) -> str:
        if path == self.root / "README.md":
            return "index.md"
        if path.is_relative_to(self.docs):
            return path.relative_to(self.docs).as_posix()
        name = path.relative_to(self.root).as_posix().replace("/.", "/").lstrip(".")
        return f"repository/{name.removesuffix('.md')}.md"

    def text_of(self, path: Path) -> str:
        title = f"# {path.relative_to(self.root)}\n\n"
        if path.is_dir():
            names = sorted(file.name for file in path.iterdir() if file.is_file())
            return title + "".join(f"- [{name}]({path.name}/{name})\n" for name in names)
        if path.suffix == ".md":
            return path.read_text()
        unsearched = "---\nsearch: {exclude: true}\n---\n"
        return f"{unsearched}{title}````{path.suffix[1:]}\n{path.read_text()}````\n"

    def targets(self, path: Path, text: str) -> list[Path]:
        """What the page links to in the repository. MkDocs reports the other links."""
        links = _LINK.findall(_FENCED.sub("", text))
        paths = ((path.parent / link).resolve() for link in links)
        return [target for target in paths if target.exists() and target.is_relative_to(self.root)]


_sources: dict[str, Path] = {}  # By the page's place on the site.


def on_files(files: Files, config: MkDocsConfig) -> Files:
    site = _Site(config)
    waiting = [site.root / "README.md", *site.docs.rglob("*.md")]
    _sources.clear()
    for path in waiting:
        is_copied = path.is_relative_to(site.docs) and path.suffix != ".md"
        if is_copied or (uri := site.uri_of(path)) in _sources:
            continue
        _sources[uri], text = path, site.text_of(path)
        waiting += site.targets(path, text)
        if not path.is_relative_to(site.docs):
            level = InclusionLevel.INCLUDED if path.suffix == ".md" else InclusionLevel.NOT_IN_NAV
            files.append(File.generated(config, uri, content=text, inclusion=level))
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    site, source = _Site(config), _sources[page.file.src_uri]

    def on_the_site(link: re.Match[str]) -> str:
        targets = site.targets(source, f"]({link[1]})")
        here = os.path.dirname(page.file.src_uri) or "."
        return os.path.relpath(site.uri_of(targets[0]), here) if targets else link[1]

    parts = _FENCED.split(markdown)
    parts[::2] = (_LINK.sub(on_the_site, prose) for prose in parts[::2])
    return "".join(parts)
