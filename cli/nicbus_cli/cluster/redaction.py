"""Takes out of nicbus's own objects and logs whatever could be a secret."""

import re

REDACTED = "[redacted]"
_PATTERNS = (
    re.compile(r"(?<=://)[^/@\s\"']+(?=@)"),  # A URL's user and password.
    re.compile(r"(?i)(?<=bearer )[\w.~+/=-]+"),
    re.compile(r"eyJ[\w-]+\.[\w-]+\.[\w-]+"),
    re.compile(r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?-----END [A-Z ]*PRIVATE KEY-----"),
)
_AFTER = (
    re.compile(r"(https?://[^/\s\"']+[/?])[^\s\"']+"),  # A webhook's path or query may be its key.
    re.compile(
        r"""(?i)((?:password|passwd|secret|token|api[_-]?key)\w*\\?["']?\s*[=:]\s*\\?["']?)[^\s"'\\,]+"""
    ),
)
_VARIABLES = ("env", "variables")  # Objects whose values are the user's own.


def text(original: str) -> str:
    for pattern in _PATTERNS:
        original = pattern.sub(REDACTED, original)
    for pattern in _AFTER:
        original = pattern.sub(rf"\1{REDACTED}", original)
    return original


def value(item: object, key: str = "") -> object:
    match item:
        case list() | str() if key in _VARIABLES:
            return REDACTED
        case str():
            return text(item)
        case list():
            return [value(entry) for entry in item]
        case dict() if key in _VARIABLES:
            return dict.fromkeys(item, REDACTED)
        case dict():
            return {name: value(inner, name) for name, inner in item.items()}
    return item
