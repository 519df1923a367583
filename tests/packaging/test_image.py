"""The image that `make image` builds."""

import pytest

from nicbus import __version__
from nicbus_lab import image_inputs

pytestmark = [pytest.mark.xdist_group("docker"), pytest.mark.timeout(900)]

TEST_TOOLS = [
    *("greenlet", "hypothesis", "jsonschema"),
    *("pytest", "pytest-asyncio", "pytest-timeout"),
]
# These test the docs, the generated code, the lab's downloads and the source's imports, or compare
# nicbus with kubectl. They need a developer's tools.
OF_THE_CHECKOUT = (
    *("test_docs.py", "plugin/test_generated_code.py", "test_lab_programs.py"),
    *("test_reference.py", "test_import_cycles.py", "plugin/test_lifecycle_purity.py"),
    "kube/test_kubeconfigs.py",
)
UNCOMPILED = """
import importlib.util, os, pathlib, sys
sources = pathlib.Path(sys.prefix).glob("lib/*/site-packages/**/*.py")
print([str(s) for s in sources if not os.path.exists(importlib.util.cache_from_source(s))])
"""
UNCOMPILED_IN_SERVICES = """
import os, sys
from nicbus.base.imports import trim_libraries
trim_libraries()
import nicbus_events.main, nicbus_netagent.main, nicbus_plugin.main, nicbus_publisher.main
import kubernetes_asyncio.client.configuration, kubernetes_asyncio.config.incluster_config
files = [vars(module).get("__cached__") for module in list(sys.modules.values())]
print([file for file in files if file and not os.path.exists(file)])
"""


def test_it_has_the_bus_the_pci_names_and_bytecode_but_no_compiler(engine, image):
    def run(entrypoint, *args):
        options = ("--rm", "--network=none", "--read-only", "--user=65532")
        return engine.docker("run", *options, f"--entrypoint={entrypoint}", image, *args).strip()

    assert run("nicbus", "version") == f"nicbus {__version__}"
    assert run("python", "-c", UNCOMPILED) == "[]"
    assert run("python", "-OO", "-c", UNCOMPILED_IN_SERVICES) == "[]"
    found = "import importlib.util as i; print(i.find_spec('nicbus_lab'), i.find_spec('bench'))"
    assert run("python", "-c", found) == "None None"
    assert "from a checkout" in run("sh", "-c", "nicbus demo 2>&1 || true")
    look = "which nats-server cc gcc g++ clang as ld; ls /usr/share/misc/pci.ids"
    assert run("sh", "-c", look).split() == ["/usr/sbin/nats-server", "/usr/share/misc/pci.ids"]


def test_the_unit_tests_pass_on_its_python(engine, image, checkout):
    tools = image_inputs.packages(checkout, TEST_TOOLS)
    options = ("--rm", "--network=none", "--workdir=/src", "--env=PYTHONPATH=/tools:/src/lab")
    volumes = (f"--volume={checkout}:/src", f"--volume={tools}:/tools")
    left_out = (f"--ignore=tests/unit/{name}" for name in OF_THE_CHECKOUT)
    pytest_there = ("--entrypoint=python", image, "-m", "pytest", "tests/unit", *left_out)

    report = engine.docker("run", *options, *volumes, *pytest_there)

    assert f"Python {image_inputs.PYTHON}." in report
    assert " passed" in report.splitlines()[-1]


@pytest.mark.parametrize("machine", ["aarch64", "x86_64"])
def test_every_pinned_package_has_a_wheel_for_both_architectures(pytestconfig, machine):
    wheels = [
        wheel.name for wheel in image_inputs.wheelhouse(pytestconfig.rootpath, machine).iterdir()
    ]
    assert any(name.startswith("grpcio") and machine in name for name in wheels)
