"""kubernetes-asyncio's credential loaders and REST client, without its generated models.

The `__init__` files of its packages import every API and model: 50 MiB and most of a second in
each process. So those files are put off until somebody asks for a name that only they define, and
the few modules in use are imported directly. The modules themselves run unchanged.
"""

import importlib
import importlib.util
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kubernetes_asyncio.client.configuration import Configuration
    from kubernetes_asyncio.client.rest import RESTClientObject

_ROOT = "kubernetes_asyncio"
# What the library's modules import from their own packages, and the module that defines it.
_HOMES = {"Configuration": "configuration", "ApiClient": "api_client"}


def _defer(name: str) -> None:
    if name in sys.modules:
        return
    spec = importlib.util.find_spec(name)
    if spec is None or (loader := spec.loader) is None:
        raise ModuleNotFoundError(f"{name} is not installed", name=name)
    package = importlib.util.module_from_spec(spec)

    def find(attribute: str) -> Any:
        if attribute in _HOMES and name == f"{_ROOT}.client":
            return getattr(_load(f"client.{_HOMES[attribute]}"), attribute)
        if attribute.startswith("__") and attribute != "__version__":
            raise AttributeError(attribute)
        del vars(package)["__getattr__"]
        loader.exec_module(package)
        return getattr(package, attribute)

    vars(package)["__getattr__"] = find
    sys.modules[name] = package
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, package)


def _load(module: str) -> ModuleType:
    for package in ("", ".client", ".client.models", ".config"):
        _defer(_ROOT + package)
    importlib.import_module(f"{_ROOT}.client.rest")  # Others import it as a name of the package.
    return importlib.import_module(f"{_ROOT}.{module}")


async def load_configuration(kubeconfig: str) -> "Configuration":
    """Read a kubeconfig or, given none, the pod's service account. Token files are read anew."""
    configuration: Configuration = _load("client.configuration").Configuration()
    if kubeconfig:
        await _load("config.kube_config").load_kube_config(
            kubeconfig, client_configuration=configuration, persist_config=False
        )
    else:
        _load("config.incluster_config").load_incluster_config(configuration, False)
    return configuration


def rest_client(configuration: "Configuration") -> "RESTClientObject":
    client: RESTClientObject = _load("client.rest").RESTClientObject(configuration)
    return client
