"""Kubernetes' rules for the names of objects."""

import re

from nicbus.bus.messages import Code, Refused

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_DNS_LABEL = re.compile(_LABEL)
_DNS_SUBDOMAIN = re.compile(rf"{_LABEL}(\.{_LABEL})*")


def is_dns_label(text: str) -> bool:
    return len(text) <= 63 and _DNS_LABEL.fullmatch(text) is not None


def is_dns_subdomain(text: str) -> bool:
    """Such a name is also safe in a request's path."""
    return len(text) <= 253 and _DNS_SUBDOMAIN.fullmatch(text) is not None


def checked(name: str) -> str:
    """Return a name or uid that is safe in an API path and as a file's name, or raise Refused."""
    if not is_dns_subdomain(name):
        raise Refused(Code.INVALID, f"{name[:64]!r} is not a Kubernetes name or uid")
    return name
