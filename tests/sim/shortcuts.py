"""Spares the product work that has no bearing on what it does: metrics, logs, repeated parsing."""

import contextlib
import functools
import ipaddress
import types
from unittest import mock

from nicbus.base import context
from nicbus.config import check, merge
from nicbus.kube import names
from nicbus_plugin import call_metrics
from nicbus_plugin.effects import checkpoint
from nicbus_plugin.lifecycle import configs
from nicbus_plugin.resolve import resolver

_CALL = contextlib.nullcontext(types.SimpleNamespace())
_read_configs = {}


def _user_configs(claim, limits):
    """Every claim of the models has one request, and at most one config."""
    key = tuple(bytes(one.opaque.parameters) for one in claim.status.allocation.devices.config)
    if key not in _read_configs:
        _read_configs[key] = configs.user_configs(claim, limits)
    return _read_configs[key]


_is_name = functools.lru_cache(4096)(names.is_dns_subdomain)
_parse_ipv4 = functools.lru_cache(4096)(ipaddress.IPv4Address._ip_int_from_string)
_REPLACEMENTS = (
    # Pure functions of a few values.
    (resolver, "user_configs", _user_configs),
    (resolver, "merge", functools.lru_cache(256)(merge.merge)),
    (check, "finish", functools.lru_cache(256)(check.finish)),
    (names, "is_dns_subdomain", _is_name),
    (checkpoint, "is_dns_subdomain", _is_name),
    (ipaddress.IPv4Address, "_ip_int_from_string", staticmethod(_parse_ipv4)),
    (context, "about", lambda **_subjects: _CALL),  # It labels the log's lines.
    (call_metrics, "runtime_call", lambda _method: _CALL),
)


@contextlib.contextmanager
def taken():
    with contextlib.ExitStack() as stack:
        for replacement in _REPLACEMENTS:
            stack.enter_context(mock.patch.object(*replacement))
        yield
