"""Text that came from outside, such as a link's name."""


def escape(text: str) -> str:
    """`text` on one line, with nothing that a terminal would act on."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
