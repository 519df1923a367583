"""One module for each cloud. A new one is a subclass of `Cloud`, and its name in `Hint`."""

# Add its name to `cloudProviderHint` in the chart's values.schema.json too. Detection, refresh,
# retries and the checks on attributes need no code of its own.

import importlib
from typing import TYPE_CHECKING, get_args

from nicbus.settings.model import Hint

#: @topic Of a cloud
#: [A provider](../guides/providers.md) adds these, and a webhook may add any others. Each is absent
#: where the cloud gives no value. A value over 64 bytes is left out and not cut, since two cut ids
#: could match.

if TYPE_CHECKING:
    from nicbus.providers.cloud import Cloud

NAMES = tuple(name for name in get_args(Hint) if name not in ("", "CKS", "webhook", "NONE"))


def load(name: str) -> "type[Cloud]":
    cloud: type[Cloud] = importlib.import_module(f"{__name__}.{name.lower()}").CLOUD
    return cloud
