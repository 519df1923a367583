"""What all Kubernetes objects share. Declare only the fields that you read: others are skipped."""

import datetime
import re

import msgspec

DRIVER = "dra.net"

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_DNS_LABEL = re.compile(_LABEL)
_DNS_SUBDOMAIN = re.compile(rf"{_LABEL}(\.{_LABEL})*")


class Fields(msgspec.Struct, kw_only=True, omit_defaults=True, rename="camel"):
    """A base for API shapes: `node_name` travels as `nodeName`, and defaults are left out."""


class Meta(Fields, kw_only=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None


class Object(Fields, kw_only=True):
    metadata: Meta


def is_dns_label(text: str) -> bool:
    return len(text) <= 63 and _DNS_LABEL.fullmatch(text) is not None


def is_dns_subdomain(text: str) -> bool:
    """Such a name is also safe in a request's path."""
    return len(text) <= 253 and _DNS_SUBDOMAIN.fullmatch(text) is not None


def timestamp(unix_s: float) -> str:
    return datetime.datetime.fromtimestamp(unix_s, datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
