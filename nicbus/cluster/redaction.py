"""Takes out of objects and logs whatever could be a secret."""

import re

from nicbus.kube.objects import DRIVER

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
_FREE_TEXT = ("annotations", "env", "variables")  # Objects whose values are the user's own.
_OWN_ANNOTATIONS = (f"{DRIVER}/", "resource.kubernetes.io/")


def text(said: str) -> str:
    for pattern in _PATTERNS:
        said = pattern.sub(REDACTED, said)
    for pattern in _AFTER:
        said = pattern.sub(rf"\1{REDACTED}", said)
    return said


def value(item: object, key: str = "") -> object:
    match item:
        case str():
            return text(item)
        case list() if key == "env":
            return [one | {"value": REDACTED} if "value" in one else one for one in item]
        case list():
            return [value(one) for one in item]
        case dict() if key in _FREE_TEXT:
            return {k: v if k.startswith(_OWN_ANNOTATIONS) else REDACTED for k, v in item.items()}
        case dict() if item.get("driver", DRIVER) != DRIVER and "parameters" in item:
            return item | {"parameters": REDACTED}
        case dict():
            return {k: value(v, k) for k, v in item.items() if k != "managedFields"}
    return item
