"""The manifests under k8s/examples/.

A test that runs some says so with `@pytest.mark.example(NAME, ...)`.
"""

import importlib
from pathlib import Path

import pytest
import yaml

from nicbus.config import check, select

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "k8s/examples"
NAMES = sorted(path.stem for path in FOLDER.glob("*.yaml"))

_read_names = set()


def pytest_configure(config):
    config.addinivalue_line("markers", "example(name, ...): the test runs these of k8s/examples/")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    result = yield
    marked = {name for mark in item.iter_markers("example") for name in mark.args}
    assert marked <= _read_names, "the test is marked with an example that nothing has read"
    return result


def marked_in(pattern):
    """The examples that are run by the tests in these files under tests/."""
    names = set()
    for path in sorted((ROOT / "tests").glob(pattern)):
        module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
        tests = [value for name, value in vars(module).items() if name.startswith("test_")]
        for holder in (module, *tests):
            marks = getattr(holder, "pytestmark", [])
            for mark in marks if isinstance(marks, list) else [marks]:
                names.update(mark.args if mark.name == "example" else ())
    return names


def text_of(name):
    _read_names.add(name)
    return (FOLDER / f"{name}.yaml").read_text()


def config_of(name):
    """What the plugin makes of the configs of an example's class and claim."""
    specs = {found["kind"]: found["spec"] for found in yaml.safe_load_all(text_of(name))}
    layers = {
        "FromClass": specs.get("DeviceClass", {}),
        "FromClaim": specs["ResourceClaim"]["devices"],
    }
    entries = [
        select.Entry(source, entry.get("requests", ()), entry["opaque"]["parameters"])
        for source, holder in layers.items()
        for entry in holder.get("config", ())
    ]
    return check.finish(select.for_request(entries, "nic").config)


def parameters_of(name):
    """The config of an example's class."""
    [found] = (one for one in yaml.safe_load_all(text_of(name)) if one["kind"] == "DeviceClass")
    return found["spec"]["config"][0]["opaque"]["parameters"]
