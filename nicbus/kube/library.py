"""kubernetes-asyncio's credential loaders, without its generated models.

The `__init__` files of its packages import every API and model: 50 MiB and most of a second in
each process. So those files are put off until somebody asks for a name that only they define, and
the few modules in use are imported directly. The modules themselves run unchanged.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from nicbus.base.imports import defer

if TYPE_CHECKING:
    from kubernetes_asyncio.client.configuration import Configuration

_ROOT = "kubernetes_asyncio"
# What the library's modules import from their own packages, and the module that defines it.
_DEFINED_IN = {"Configuration": "configuration", "ApiClient": "api_client"}


def _load(module: str) -> ModuleType:
    for package in ("", ".client", ".client.models", ".config"):
        defer(_ROOT + package, _DEFINED_IN if package == ".client" else None)
    for package in ("urllib3", "dateutil", "dateutil.tz"):  # For basic auth and for models.
        defer(package)
    importlib.import_module(f"{_ROOT}.client.rest")  # Others import it as a name of the package.
    return importlib.import_module(f"{_ROOT}.{module}")


async def load_configuration(kubeconfig: str, context: str = "") -> "Configuration":
    """Read a kubeconfig or, given none, the pod's service account. Token files are read anew."""
    configuration: Configuration = _load("client.configuration").Configuration()
    if kubeconfig:
        await _load("config.kube_config").load_kube_config(
            kubeconfig, context or None, client_configuration=configuration, persist_config=False
        )
    else:
        _load("config.incluster_config").load_incluster_config(configuration, False)
    return configuration


def namespace_of(kubeconfig: str, context: str) -> str:
    """The one that kubectl would use. The kubeconfig has been loaded before."""
    every, current = _load("config.kube_config").list_kube_config_contexts(kubeconfig)
    chosen = next((one for one in every if one["name"] == context), current)
    return str(chosen["context"].get("namespace") or "default")
