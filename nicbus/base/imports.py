"""Loading only the parts of libraries that nicbus uses, as each process pays for them again.

This relies on those libraries' layouts, so each has an upper bound in pyproject.toml. Nothing
changes until `trim_libraries` is called, and nicbus works without that call, only larger.
"""

import functools
import importlib
import importlib.util
import sys
import threading
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

# Packages whose `__init__` waits until somebody asks for a name that only it defines. Their
# modules can be imported meanwhile, and run unchanged.
DEFERRED = {
    # These import every API and model: 50 MiB and most of a second.
    "kubernetes_asyncio",
    "kubernetes_asyncio.client",
    "kubernetes_asyncio.client.models",
    "kubernetes_asyncio.config",
    # kubernetes-asyncio imports these for basic auth and for its models.
    "dateutil",
    "dateutil.tz",
    "urllib3",
    # It brings an HTTP server and client.
    "prometheus_client",
    # It loads every API that it has, where netagent uses only the message classes.
    "pyroute2",
    # JetStream's client, which the publisher needs only for its first failure.
    "nats.js",
    # yarl imports it for host names, and a pod finds the API server by its address.
    "idna",
}
# Names that a library imports from its own deferred package, and the module that defines each.
_DEFINED_IN = {
    "kubernetes_asyncio.client.ApiClient": "kubernetes_asyncio.client.api_client",
    "kubernetes_asyncio.client.Configuration": "kubernetes_asyncio.client.configuration",
}
# Modules that find an optional dependency missing, unless it is loaded already.
HIDDEN_FROM = {
    # For websockets, which the bus does not use: 10 MiB in netagent.
    "nats.aio.transport": "aiohttp",
    # Only to learn its own version: 0.8 MiB in each service, and 2 MiB in netagent.
    "nats.aio.client": "importlib.metadata",
}
# It makes two default TLS contexts, each with all of the system's CAs: 2 MiB that stay unused while
# every request brings a context of its own.
MAKES_CONTEXTS = "aiohttp.connector"
# Modules that are given their `__version__` instead, each with its distribution.
_VERSION_OF = {"nats.aio.client": "nats_py"}


def trim_libraries() -> None:
    """Call this at a process's start. A library that is imported already stays whole."""
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in DEFERRED and name not in HIDDEN_FROM and name != MAKES_CONTEXTS:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec and spec.loader:
            # importlib.abc has the base class, but would itself add to every start.
            spec.loader = _Loader(spec)  # type: ignore[assignment]
        return spec


_FINDER = _Finder()


class _Loader:
    """Stands in for a module's own loader until the module has been made."""

    def __init__(self, spec: ModuleSpec) -> None:
        assert spec.loader
        self._spec, self._own_loader = spec, spec.loader

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._own_loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._own_loader
        if self._spec.name in DEFERRED:
            _defer(module, self._own_loader.exec_module)
        elif self._spec.name == MAKES_CONTEXTS:
            _run_putting_off_cas(module, self._own_loader.exec_module)
        else:
            _run_without(HIDDEN_FROM[self._spec.name], module, self._own_loader.exec_module)
        if distribution := _VERSION_OF.get(self._spec.name):
            _set_version(module, distribution)


def _set_version(module: ModuleType, distribution: str) -> None:
    """An installer puts a folder NAME-VERSION.dist-info beside a distribution's packages."""
    site = Path(str(module.__file__)).parents[module.__name__.count(".")]
    for folder in site.glob(f"{distribution}-*.dist-info"):
        vars(module)["__version__"] = folder.stem.partition("-")[2]


def _run_without(hidden: str, module: ModuleType, run: Callable[[ModuleType], None]) -> None:
    if hidden in sys.modules:
        run(module)
        return
    sys.modules[hidden] = None  # type: ignore[assignment]
    try:
        run(module)
    finally:
        del sys.modules[hidden]


def _run_putting_off_cas(module: ModuleType, run: Callable[[ModuleType], None]) -> None:
    """Contexts that are made meanwhile read the system's CAs at their first connection."""
    import ssl

    read_cas = ssl.SSLContext.set_default_verify_paths

    def put_off(context: ssl.SSLContext) -> None:
        def connect(method: str, *args: Any, **options: Any) -> Any:
            read_cas(context)
            vars(context).pop(method, None)
            return getattr(context, method)(*args, **options)

        for method in "wrap_bio", "wrap_socket":
            setattr(context, method, functools.partial(connect, method))

    ssl.SSLContext.set_default_verify_paths = put_off  # type: ignore[assignment, method-assign]
    try:
        run(module)
    finally:
        del ssl.SSLContext.set_default_verify_paths  # The base class has the real one.


def _defer(package: ModuleType, run_init: Callable[[ModuleType], None]) -> None:
    loading_threads: set[int] = set()

    def find(attribute: str) -> Any:
        is_special = attribute.startswith("__") and attribute not in ("__version__", "__all__")
        if is_special or (thread := threading.get_ident()) in loading_threads:
            raise AttributeError(attribute)
        full_name = f"{package.__name__}.{attribute}"
        if full_name in _DEFINED_IN:
            return getattr(importlib.import_module(_DEFINED_IN[full_name]), attribute)
        if not attribute.startswith("__") and importlib.util.find_spec(full_name):
            return importlib.import_module(full_name)
        # A second thread runs the file too: to wait here could deadlock with the import locks.
        loading_threads.add(thread)
        try:
            run_init(package)
        finally:
            loading_threads.remove(thread)
        if vars(package).get("__getattr__") is find:
            vars(package).pop("__getattr__", None)
        return getattr(package, attribute)

    vars(package)["__getattr__"] = find
