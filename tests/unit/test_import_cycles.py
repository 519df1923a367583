"""No module imports itself by any detour, be it inside a function or under TYPE_CHECKING."""

import graphlib
import tomllib

import grimp
import pytest


def find_cycle(*packages):
    graph = grimp.build_graph(*packages, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        return error.args[1][::-1]
    return []


def test_no_package_has_an_import_cycle(pytestconfig):
    project = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text())
    packages = {*project["tool"]["importlinter"]["root_packages"], "bench"}
    assert " imports ".join(find_cycle(*packages)) == ""


@pytest.mark.parametrize(
    "hiding", ["def later():", "from typing import TYPE_CHECKING\nif TYPE_CHECKING:"]
)
def test_a_hidden_cycle_is_found(tmp_path, monkeypatch, hiding):
    (tmp_path / "looped").mkdir()
    (tmp_path / "looped/__init__.py").write_text(f"{hiding}\n    from looped import part\n")
    (tmp_path / "looped/part.py").write_text("import looped\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert set(find_cycle("looped")) == {"looped", "looped.part"}
