"""Words in braces that stand for a fact of the device, in `interface.name` and `env`."""

import re
from collections.abc import Collection, Mapping

from nicbus.config.forms import Unfit, either

_PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")  # A shell's ${NAME} is left as it is.


def check(text: str, known: Collection[str]) -> None:
    """Raises Unfit if the text has a placeholder that is not known."""
    for word in words_in(text):
        if word not in known:
            raise Unfit(
                f"{{{word[:32]}}} means nothing here: use {either(f'{{{k}}}' for k in known)}"
            )


def words_in(text: str) -> list[str]:
    return _PLACEHOLDER.findall(text)


def fill(text: str, values: Mapping[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), text)
