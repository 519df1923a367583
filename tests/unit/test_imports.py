"""What each command must not load: it would cost every node memory, and time at each start."""

import importlib.metadata
import os
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from nicbus.base import imports
from nicbus.bus.subjects import SERVICES
from nicbus_cli.main import COMMANDS
from nicbus_cli.node.bus_init import make_certificate

# Features that an idle node does not use, and that are loaded by their first claim.
NETAGENT_FEATURES = {
    "nicbus.dranet.records",
    "nicbus_netagent.device.adopt",
    "nicbus_netagent.firewall",
    "nicbus_netagent.kernel.nftables",
    "nicbus_netagent.verify.checks",
    "nicbus_netagent.wire.dhcp",
    "nicbus_netagent.wire.ping",
}
PLUGIN_FEATURES = {
    "nicbus.dranet.records",
    "nicbus.kube.selectors",
    "nicbus.policy",
    "nicbus_plugin.effects.network_status",
    "nicbus_plugin.effects.readiness_gate",
    "nicbus_plugin.policy.delivery",
    "nicbus_plugin.policy.enforcer",
}
UNUSED = {
    "bus-init": {"asyncio", "nats", "nicbus.config.model"},
    "netagent": {"aiohttp", "grpc", *NETAGENT_FEATURES},
    "plugin": {"pyroute2", *PLUGIN_FEATURES},
    "publisher": {"grpc", "nicbus.config.model", "nicbus_publisher.eviction", "pyroute2"},
    "events": {"grpc", "nicbus.config", "pyroute2"},
}
UNUSED_BY_ALL = {
    "aiohttp.web",
    "cel_expr_python",
    "idna.core",
    "importlib.metadata",
    "nicbus.kube.kubeconfig",
    "nicbus.kube.proxy",
    "nicbus.providers.cloud",
    "nicbus.providers.webhook",
    "prometheus_client.exposition",
    "yaml",
}


TRIMMED = "from nicbus.base import imports; imports.trim_libraries()"


@pytest.mark.parametrize("command", UNUSED)
def test_a_command_loads_no_library_or_feature_that_it_does_not_use(command):
    code = """if True:
        import atexit, sys
        from nicbus_cli.main import main
        atexit.register(lambda: print(*sys.modules, file=sys.stderr))
        if sys.argv[1] != "bus-init":  # A service has been scraped.
            atexit.register(lambda: sys.modules["nicbus.base.metrics"].render())
        main()
    """
    argv = [sys.executable, "-c", code, command, "--help"]
    loaded = set(subprocess.run(argv, text=True, capture_output=True, check=True).stderr.split())
    assert COMMANDS[command][0] in loaded
    assert (UNUSED[command] | UNUSED_BY_ALL) & loaded == set()


@pytest.mark.parametrize("command", [*SERVICES, "validate"])
def test_only_a_service_runs_without_docstrings(command):
    code = """if True:
        import atexit, sys
        from nicbus_cli import main
        atexit.register(lambda: print(bool(main.__doc__), file=sys.stderr))
        main.main()
    """
    argv = [sys.executable, "-c", code, command, "--help"]
    done = subprocess.run(argv, text=True, capture_output=True, check=True)
    assert f"usage: nicbus {command}" in done.stdout
    assert done.stderr == f"{command not in SERVICES}\n"


def test_a_laptops_commands_load_only_what_is_installed_on_every_system(pytestconfig):
    project = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text())["project"]
    on_a_mac = {"sys_platform": "darwin", "platform_machine": "x86_64"}
    wanted = map(Requirement, project["dependencies"])
    absent = {one.name for one in wanted if one.marker and not one.marker.evaluate(on_a_mac)}
    owners = importlib.metadata.packages_distributions()
    hidden = [name for name in owners if absent & set(map(canonicalize_name, owners[name]))]
    packages = ("nicbus_cli.cluster.", "nicbus_cli.manifests.")
    modules = [module for module, _ in COMMANDS.values() if module.startswith(packages)]
    code = f"import sys; sys.modules.update(dict.fromkeys({hidden})); import {', '.join(modules)}"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert {"cryptography", "grpc"} <= set(hidden)


def test_importing_nicbus_changes_no_library_and_starts_nothing():
    code = """if True:
        import importlib, logging, os, pkgutil, signal, sys, threading

        def state():
            handlers = [signal.getsignal(number) for number in signal.valid_signals()]
            root = logging.getLogger()
            finders = [one for one in sys.meta_path if "nicbus" in type(one).__module__]
            return finders, handlers, dict(os.environ), root.handlers[:], threading.active_count()

        before = state()
        for top in "", "_cli", "_events", "_netagent", "_plugin", "_publisher":
            package = importlib.import_module(f"nicbus{top}")
            for module in pkgutil.walk_packages(package.__path__, f"nicbus{top}."):
                if not module.name.endswith("__main__"):
                    importlib.import_module(module.name)
        assert state() == before

        import nats.aio.transport, prometheus_client.metrics
        assert nats.aio.transport.aiohttp is sys.modules["aiohttp"]
        assert prometheus_client.metrics._use_created
        whole = {"pyroute2": "IPRoute", "prometheus_client": "generate_latest"}
        for package, name in whole.items():
            assert name in vars(sys.modules[package]), package
        print(sum(name.startswith("nicbus") for name in sys.modules))
    """
    assert int(subprocess.check_output([sys.executable, "-c", code])) > 200


def test_exactly_the_libraries_whose_layout_is_relied_on_have_an_upper_bound(pytestconfig):
    # events imports three of aiohttp's modules, in place of aiohttp.web.
    modules = [*imports.DEFERRED, *imports.HIDDEN_FROM, "aiohttp"]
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
        ("import yarl; print(yarl.URL('https://b\u00fccher.example').raw_host)", "xn--bcher-kva"),
        ("from prometheus_client import *; print(Counter)", "Counter"),
        (
            "from prometheus_client.exposition import generate_latest; print(generate_latest())",
            "process_cpu_seconds_total",
        ),
    ],
)
def test_the_whole_of_a_trimmed_library_is_there_for_whoever_asks(code, said):
    argv = [sys.executable, "-c", f"{TRIMMED}; import nicbus.service.service; {code}"]
    assert said in subprocess.check_output(argv, text=True)


def test_aiohttps_default_context_reads_the_systems_cas_at_its_first_connection(tmp_path):
    (bundle := tmp_path / "cas.pem").write_bytes(make_certificate()[0])
    code = f"""if True:
        {TRIMMED}
        import aiohttp.connector, ssl
        context = aiohttp.connector._SSL_CONTEXT_VERIFIED
        print(context.cert_store_stats()["x509"])
        context.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_hostname="127.0.0.1")
        print(context.cert_store_stats()["x509"], context.verify_mode.name)
        print(ssl.create_default_context().cert_store_stats()["x509"])
    """
    env = {**os.environ, "SSL_CERT_FILE": str(bundle)}
    said = subprocess.check_output([sys.executable, "-c", code], text=True, env=env)
    assert said.split() == ["0", "1", "CERT_REQUIRED", "1"]


def test_a_deferred_package_can_be_asked_by_several_threads_at_once(tmp_path):
    (tmp_path / "slow").mkdir()
    (tmp_path / "slow" / "__init__.py").write_text(
        "import __main__\n__main__.is_loading.set()\n__main__.has_asked.wait()\nname = 'found'"
    )
    code = """if True:
        import threading
        from nicbus.base import imports
        is_loading, has_asked = threading.Event(), threading.Event()
        imports.DEFERRED.add("slow")
        imports.trim_libraries()
        import slow
        first = threading.Thread(target=lambda: slow.name, daemon=True)
        first.start()
        is_loading.wait()
        is_loading = has_asked  # The first goes on only once this thread is loading too.
        print(slow.name)
    """
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path) == b"found\n"
