"""Markdown that reads the same in the repository and on the site."""

import re
from collections.abc import Iterable, Sequence


def code(text: object) -> str:
    return f"`{text}`" if text != "" else ""


def codes(texts: Iterable[object]) -> str:
    return ", ".join(map(code, texts))


def sentence(text: str) -> str:
    """A line of --help or of the schema as a sentence, with its flags and fields marked as code."""
    if not text:
        return ""
    text = re.sub(r"(?<![`\w=-])(--?[a-z][a-z-]*|\$[A-Z_]+|\{\w+\}|[\w.]+\.\*)", r"`\1`", text)
    keeps_its_case = re.match(r"(nicbus|true|false|auto|https?)\b|[a-z]+[A-Z]", text)
    return (text if keeps_its_case else text[0].upper() + text[1:]).removesuffix(".") + "."


def _cell(text: str) -> str:
    """Python-Markdown shows the backslash of an escaped bar in code, so such code goes as HTML."""

    def as_html(span: re.Match[str]) -> str:
        if "|" not in span[1]:
            return span[0]
        escaped = re.sub(r"[|&<>\[\]*_]", lambda mark: f"&#{ord(mark[0])};", span[1])
        return f"<code>{escaped}</code>"

    return re.sub(r"`([^`]*)`", as_html, " ".join(text.split())).replace("|", r"\|")


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A column with nothing in it is left out, and so is a table with no rows."""
    rows = list(rows)
    used = [index for index in range(len(header)) if any(row[index] for row in rows)]
    lines = (
        "| " + " | ".join(_cell(row[index]) for index in used) + " |"
        for row in (header, ["---"] * len(header), *rows)
    )
    return "\n".join(lines) if rows else ""
