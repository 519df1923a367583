"""The forms that a value can have. Each reads its accepted spellings and states its schema."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec

from nicbus.config import lists

Schema = dict[str, Any]

MAX_TEXT = 1024
# More addresses, routes or neighbours than fit in the 10 KiB that Kubernetes allows one config.
MAX_ITEMS = 1024
MAX_I32 = 2**31 - 1
MAX_U32 = 2**32 - 1


class Unfit(ValueError):
    """The value does not have the form. The message says what to write."""


class Scalar(ABC):
    @abstractmethod
    def read(self, value: object) -> object:
        """The canonical value, or None if the value means "not said"."""

    @abstractmethod
    def schema(self) -> Schema:
        """The JSON Schema of the values that `read` may accept."""


class Whole(Scalar):
    """A whole number from `low` to `high`, other than those in `but`."""

    def __init__(self, low: int, high: int, *, but: tuple[int, ...] = (), unit: str = "") -> None:
        self.low, self.high, self.but, self.unit = low, high, but, unit

    def read(self, value: object) -> int | None:
        number = whole_number(value)
        if number is None or not self.low <= number <= self.high or number in self.but:
            unit = f" of {self.unit}" if self.unit else ""
            but = f", but not {either(self.but)}" if self.but else ""
            raise Unfit(f"use a whole number{unit} from {self.low} to {self.high}{but}")
        return number

    def schema(self) -> Schema:
        schema = {"type": ["integer", "string"], "minimum": self.low, "maximum": self.high}
        but = {"not": {"enum": list(self.but)}} if self.but else {}
        return {**schema, "pattern": r"^\s*\+?[0-9]+\s*$", **but}


class Choice(Scalar):
    """One of a few words, in any letter case, or of a few numbers."""

    def __init__(
        self, *choices: str | int, aliases: Mapping[str, str | int] | None = None, remedy: str = ""
    ) -> None:
        self.choices = choices
        self.spellings = {str(choice).lower(): choice for choice in choices} | dict(aliases or {})
        self.remedy = remedy or f"use {either(choices)}"

    def read(self, value: object) -> str | int | None:
        number = whole_number(value)
        word = value.strip().lower() if isinstance(value, str) else None
        if word == "" and isinstance(self.choices[0], str):
            return None
        spelling = word if number is None else str(number)
        if spelling is None or spelling not in self.spellings:
            raise Unfit(self.remedy)
        return self.spellings[spelling]

    def schema(self) -> Schema:
        blank = [""] if isinstance(self.choices[0], str) else []
        return {"anyOf": [{"enum": list(self.choices)}, _any_case([*self.spellings, *blank])]}


class Flag(Scalar):
    YES: tuple[str, ...] = ("true", "yes", "on", "1")
    NO = ("false", "no", "off", "0")

    def read(self, value: object) -> bool:
        if isinstance(value, bool):
            return value
        word = value.strip().lower() if isinstance(value, str) else str(whole_number(value))
        if word not in self.YES + self.NO:
            raise Unfit("use true or false")
        return word in self.YES

    def schema(self) -> Schema:
        numbers = sorted(int(word) for word in self.YES + self.NO if word.isdecimal())
        return {"anyOf": [{"type": "boolean"}, {"enum": numbers}, _any_case(self.YES + self.NO)]}


class FlagOrLevel(Scalar):
    """A flag that DraNet gives as its sysctl's value: 0 is off, 2 is on, and 1 lies between.

    That level is read as text, since Python takes the number 1 to equal True.
    """

    class _OnAtTwo(Flag):
        YES = (*Flag.YES, "2")

    def read(self, value: object) -> bool | str:
        if not isinstance(value, bool) and whole_number(value) == 1:
            return "1"
        try:
            return self._OnAtTwo().read(value)
        except Unfit:
            raise Unfit("use true, false, 0, 1 or 2") from None

    def schema(self) -> Schema:
        return self._OnAtTwo().schema()


class Text(Scalar):
    """One line of text, which `canonical` checks and respells.

    `canonical` raises ValueError for bad text, or Unfit if it has a better remedy than `expected`.
    """

    def __init__(
        self, canonical: Callable[[str], str], expected: str, *, pattern: str | None = None
    ) -> None:
        self.canonical, self.expected, self.pattern = canonical, expected, pattern

    def read(self, value: object) -> str | None:
        if not isinstance(value, str):
            quoted = ", in quotes" if isinstance(value, int | float) else ""
            raise Unfit(f"use {self.expected}{quoted}")
        if not (text := value.strip()):
            return None
        try:
            if len(text) <= MAX_TEXT and text.isprintable():
                return self.canonical(text)
        except Unfit:
            raise
        except ValueError:
            pass
        raise Unfit(f"use {self.expected}")

    def schema(self) -> Schema:
        pattern = {"pattern": rf"^\s*({self.pattern})?\s*$"} if self.pattern else {}
        return {"type": "string", **pattern}


class Expression(Text):
    """Text that may run over several lines."""

    def read(self, value: object) -> str | None:
        return super().read(
            re.sub(r"\s*[\n\t]\s*", " ", value) if isinstance(value, str) else value
        )


class Object(msgspec.Struct, frozen=True):
    section: type[msgspec.Struct]


class ListOf(msgspec.Struct, frozen=True):
    item: Text | Object
    limit: int
    join: lists.Join = lists.append  # How a later layer's list joins an earlier layer's.


class Switches(msgspec.Struct, frozen=True):
    """An object of names, each on or off."""

    limit: int


class Variables(msgspec.Struct, frozen=True):
    """An object of names, each with text."""

    name: Text
    value: Text
    limit: int


Form = Scalar | Object | ListOf | Switches | Variables


def either(choices: Iterable[object]) -> str:
    *rest, last = map(str, choices)
    return f"{', '.join(rest)} or {last}" if rest else last


def whole_number(value: object) -> int | None:
    """The number that an int, a float or a string of digits stands for, if any."""
    match value:
        case bool():
            return None
        case int() if value.bit_length() <= 64:
            return value
        case float() if value.is_integer():
            return int(value)
        case str() if re.fullmatch(r"\+?[0-9]{1,20}", value.strip()):
            return int(value.strip())
    return None


def _any_case(words: Iterable[str]) -> Schema:
    # JSON Schema's patterns have no flag for letter case.
    spelled = ("".join(f"[{c}{c.upper()}]" if c.isalpha() else c for c in word) for word in words)
    return {"type": "string", "pattern": rf"^\s*({'|'.join(spelled)})\s*$"}
