"""The lifecycle has no I/O, no event loop and no clock: it imports only what is listed here."""

import ast
import copy
from pathlib import Path

import grimp
import pytest

from nicbus_plugin import lifecycle

LIFECYCLE = lifecycle.__name__
MAY_IMPORT = {
    "collections",
    "dataclasses",
    "enum",
    "heapq",
    "itertools",
    "math",
    "msgspec",
    "typing",
}
# The lifecycle may use a module of the library that, however indirectly, imports only these.
LIBRARY_MAY_IMPORT = MAY_IMPORT | {
    "abc",
    "difflib",
    "fnmatch",
    "functools",
    "ipaddress",
    "json",
    "operator",
    "re",
}
EXCEPTIONS = {
    "nicbus.kube.objects": {"datetime"},  # It formats a time that it is given.
    "nicbus.base.cel": {"cel_expr_python", "google"},  # It compiles a config's expressions.
}
BUILTINS_WITH_IO = {"__import__", "breakpoint", "eval", "exec", "input", "open", "print"}


@pytest.fixture(scope="module")
def graph():
    packages = "nicbus", "nicbus_plugin"
    return grimp.build_graph(*packages, include_external_packages=True, cache_dir=None)


def is_within(module, package):
    return f"{module}.".startswith(f"{package}.")


def may_import(importer, imported):
    if is_within(importer, LIFECYCLE):
        return imported in MAY_IMPORT or is_within(imported, LIFECYCLE)
    return imported in LIBRARY_MAY_IMPORT | EXCEPTIONS.get(importer, set())


def unlisted_imports(graph):
    """Follows every import from the lifecycle, and the `__init__` of each package on the way."""
    unlisted, seen, to_visit = set(), set(), graph.find_descendants(LIFECYCLE)
    while to_visit:
        seen.add(module := to_visit.pop())
        reached = {module.rpartition(".")[0] or module}
        for imported in graph.find_modules_directly_imported_by(module):
            if is_within(imported, "nicbus"):
                reached.add(imported)
            elif not may_import(module, imported):
                unlisted.add((module, imported))
        to_visit |= reached - seen
    return unlisted


def test_the_lifecycle_imports_only_what_is_listed(graph):
    assert unlisted_imports(graph) == set()


@pytest.mark.parametrize(
    ("importer", "imported"),
    [
        (f"{LIFECYCLE}.step", "socket"),
        (f"{LIFECYCLE}.step", "datetime"),
        (f"{LIFECYCLE}.step", "nicbus.kube.client"),
        (f"{LIFECYCLE}.step", "nicbus_plugin.folders"),
        ("nicbus.base.backoff", "random"),
        ("nicbus.kube", "aiohttp"),
    ],
)
def test_an_import_that_is_not_listed_is_found(graph, importer, imported):
    changed = copy.deepcopy(graph)
    changed.add_import(importer=importer, imported=imported)

    assert unlisted_imports(changed)


def test_the_lifecycle_uses_no_builtin_that_does_io():
    for path in Path(lifecycle.__file__).parent.rglob("*.py"):
        nodes = ast.walk(ast.parse(path.read_text()))
        names = {node.id for node in nodes if isinstance(node, ast.Name)}

        assert not names & BUILTINS_WITH_IO, path
