"""What each command must not load: it would cost every node memory, and time at each start."""

import importlib.metadata
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from nicbus_cli.main import COMMANDS

UNUSED = {
    "bus-init": {"asyncio", "nats"},
    "netagent": {"aiohttp", "grpc"},
    "plugin": {"pyroute2"},
    "publisher": {"grpc", "pyroute2"},
    "events": {"grpc", "pyroute2"},
}
UNUSED_BY_ALL = {"aiohttp.web", "nats.js.client", "prometheus_client.exposition"}


@pytest.mark.parametrize("command", UNUSED)
def test_a_command_loads_no_library_that_it_does_not_use(command):
    code = f"import sys, {COMMANDS[command][0]}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert (UNUSED[command] | UNUSED_BY_ALL) & set(loaded) == set()


# Prints each package that is put off, or from which a dependency is hidden.
RECORD = """
import asyncio, contextlib, importlib, sys
from nicbus.base import imports
from nicbus_cli.main import COMMANDS

defer, without = imports.defer, imports.without

def noting_defer(name, *more):
    print(name)
    defer(name, *more)

@contextlib.contextmanager
def noting_without(name):
    before = set(sys.modules)
    with without(name):
        yield
    print(*set(sys.modules) - before)

imports.defer, imports.without = noting_defer, noting_without
for service in ("netagent", "plugin", "publisher", "events"):
    importlib.import_module(COMMANDS[service][0])
from nicbus.kube import library
with contextlib.suppress(Exception):
    asyncio.run(library.load_configuration("/dev/null"))
"""


def test_exactly_the_libraries_whose_layout_is_relied_on_have_an_upper_bound(pytestconfig):
    modules = subprocess.check_output([sys.executable, "-c", RECORD], text=True).split()
    modules.append("aiohttp")  # events imports three of its modules, in place of aiohttp.web.
    owners = importlib.metadata.packages_distributions()
    relied_on = {name for module in modules for name in owners.get(module.partition(".")[0], ())}

    project = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text())["project"]
    wanted = map(Requirement, project["dependencies"])
    bounded = [one for one in wanted if any(part.operator == "<" for part in one.specifier)]
    assert {one.name for one in bounded} == set(map(canonicalize_name, relied_on))
    for one in bounded:
        assert importlib.metadata.version(one.name) in one.specifier


def test_a_command_leaves_other_code_its_certificates_and_package_versions():
    code = """if True:
        import contextlib, os, sys
        from nicbus_cli import main as cli
        sys.addaudithook(lambda event, args: event == "os.putenv" and print("set", args[0]))
        sys.argv[1:] = ["events", "--help"]
        with contextlib.suppress(SystemExit):
            cli.main()
        import nats.aio.client
        print("version", nats.aio.client.__version__)
    """
    said = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "SSL_CERT_FILE" not in said
    assert f"version {importlib.metadata.version('nats-py')}" in said


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("from nats import *; print(connect.__name__)", "connect"),
        ("import nats; print(nats.NATS().jetstream())", "JetStreamContext"),
        ("from prometheus_client import *; print(Counter)", "Counter"),
        (
            "from prometheus_client.exposition import generate_latest; print(generate_latest())",
            "process_cpu_seconds_total",
        ),
    ],
)
def test_a_program_that_imports_nicbus_has_the_whole_of_a_deferred_library(code, said):
    argv = [sys.executable, "-c", f"import nicbus.service.core; {code}"]
    assert said in subprocess.check_output(argv, text=True)


def test_a_deferred_package_can_be_asked_by_several_threads_at_once(tmp_path):
    (tmp_path / "slow").mkdir()
    (tmp_path / "slow" / "__init__.py").write_text(
        "import __main__\n__main__.is_loading.set()\n__main__.has_asked.wait()\nname = 'found'"
    )
    code = """if True:
        import threading
        from nicbus.base.imports import defer
        is_loading, has_asked = threading.Event(), threading.Event()
        defer("slow")
        import slow
        first = threading.Thread(target=lambda: slow.name, daemon=True)
        first.start()
        is_loading.wait()
        is_loading = has_asked  # The first goes on only once this thread is loading too.
        print(slow.name)
    """
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path) == b"found\n"
