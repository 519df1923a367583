"""Label selectors: as an object's field, and as the text that `kubectl -l` takes."""

import re
from collections.abc import Iterator, Mapping

import msgspec

from nicbus.kube.names import is_dns_subdomain
from nicbus.kube.objects import Fields

MAX_SELECTOR_CHARS = 4096

_NAME = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,19}")
_SPACE = " \t\r\n"
_WORD = r"[^ \t\r\n,()=!<>]"
_EXISTENCE = re.compile(rf"(!?)\s*({_WORD}+)", re.ASCII)
_COMPARISON = re.compile(rf"({_WORD}+)\s*(==|!=|=|<|>)\s*({_WORD}*)", re.ASCII)
_MEMBERSHIP = re.compile(rf"({_WORD}+)\s+(in|notin)\s*\(([^()]*)\)", re.ASCII)
_OPERATORS = {
    **dict.fromkeys(("=", "==", "in"), "In"),
    **dict.fromkeys(("!=", "notin"), "NotIn"),
    ">": "Gt",
    "<": "Lt",
}


class LabelRequirement(Fields, kw_only=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def is_met_by(self, labels: Mapping[str, str]) -> bool:
        """An operator that is not known is met by nothing."""
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt" if len(self.values) == 1:
                left, right = _number(value), _number(self.values[0])
                if left is not None and right is not None:
                    return left > right if self.operator == "Gt" else left < right
        return False


class LabelSelector(Fields, kw_only=True):
    """An empty one matches everything."""

    match_labels: dict[str, str] = msgspec.field(default_factory=dict)
    match_expressions: tuple[LabelRequirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(
            requirement.is_met_by(labels) for requirement in self.match_expressions
        )


def is_label_key(text: str) -> bool:
    prefix, slash, name = text.rpartition("/")
    return _NAME.fullmatch(name) is not None and (not slash or is_dns_subdomain(prefix))


def is_label_value(text: str) -> bool:
    return not text or _NAME.fullmatch(text) is not None


def parse_selector(text: str) -> LabelSelector:
    """Read such text as `app=web,tier in (a,b),!canary`. Raises ValueError."""
    if len(text) > MAX_SELECTOR_CHARS:
        raise ValueError(f"it has {len(text)} characters, and the limit is {MAX_SELECTOR_CHARS}")
    if not text.strip(_SPACE):
        return LabelSelector()
    return LabelSelector(match_expressions=tuple(map(_requirement, _terms(text))))


def _number(text: str | None) -> int | None:
    is_whole = text is not None and _WHOLE_NUMBER.fullmatch(text)
    return number if is_whole and -(2**63) <= (number := int(text or 0)) < 2**63 else None


def _terms(text: str) -> Iterator[str]:
    """Split at the commas that are outside parentheses."""
    start, is_in_list = 0, False
    for position, character in enumerate(f"{text},"):
        if character in "()":
            is_in_list = character == "("
        elif character == "," and (not is_in_list or position == len(text)):
            yield text[start:position].strip(_SPACE)
            start = position + 1


def _requirement(term: str) -> LabelRequirement:
    if existence := _EXISTENCE.fullmatch(term):
        operator = "DoesNotExist" if existence[1] else "Exists"
        return LabelRequirement(key=_checked_key(existence[2]), operator=operator)
    parts = _COMPARISON.fullmatch(term) or _MEMBERSHIP.fullmatch(term)
    if parts is None:
        what = f"{term[:80]!r} is not" if term else "each side of a comma needs"
        raise ValueError(f"{what} a term like key=value, key!=value, key in (a,b), key or !key")
    key, operator = _checked_key(parts[1]), _OPERATORS[parts[2]]
    values = tuple(value.strip(_SPACE) for value in parts[3].split(","))
    for value in values:
        if not is_label_value(value):
            raise ValueError(f"{value[:80]!r} can't be a label's value")
        if operator in ("Gt", "Lt") and _number(value) is None:
            raise ValueError(f"{parts[2]} needs a whole number, not {value!r}")
    return LabelRequirement(key=key, operator=operator, values=values)


def _checked_key(key: str) -> str:
    if not is_label_key(key):
        raise ValueError(f"{key[:80]!r} can't be a label's key")
    return key
