"""Importing only the part of a library that is used. Each process pays for its imports again.

This relies on a library's layout, so each one that it is used on has an upper bound in
pyproject.toml.
"""

import contextlib
import importlib
import importlib.util
import sys
import threading
from collections.abc import Iterator, Mapping
from typing import Any


@contextlib.contextmanager
def without(name: str) -> Iterator[None]:
    """Imports made inside find this optional dependency missing, unless it is loaded already."""
    if name in sys.modules:
        yield
        return
    sys.modules[name] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[name]


def defer(name: str, homes: Mapping[str, str] | None = None) -> None:
    """Put off a package's `__init__` until somebody asks for a name that only it defines.

    Its modules can be imported meanwhile, and run unchanged. `homes` gives, for names that they
    import from the package itself, the module that defines each.
    """
    if name in sys.modules:
        return
    spec = importlib.util.find_spec(name)
    if spec is None or (loader := spec.loader) is None:
        raise ModuleNotFoundError(f"{name} is not installed", name=name)
    package = importlib.util.module_from_spec(spec)
    loading: set[int] = set()

    def find(attribute: str) -> Any:
        if (thread := threading.get_ident()) in loading:
            raise AttributeError(attribute)
        if homes and attribute in homes:
            return getattr(importlib.import_module(f"{name}.{homes[attribute]}"), attribute)
        if attribute.startswith("__") and attribute not in ("__version__", "__all__"):
            raise AttributeError(attribute)
        # A second thread runs the file too: to wait here could deadlock with the import locks.
        loading.add(thread)
        try:
            loader.exec_module(package)
        finally:
            loading.remove(thread)
        if vars(package).get("__getattr__") is find:
            vars(package).pop("__getattr__", None)
        return getattr(package, attribute)

    vars(package)["__getattr__"] = find
    sys.modules[name] = package
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, package)
