"""The `nicbus` command. A subcommand's module is imported only when it runs, to save memory."""

import importlib
import importlib.util
import os
import sys

from nicbus import __version__
from nicbus.base.imports import trim_libraries

# Each module has `main(argv: list[str]) -> int`.
COMMANDS = {
    "get": ("nicbus_cli.cluster.get", "list devices, claims, addresses, pools or nodes"),
    "explain": ("nicbus_cli.cluster.explain", "say why a pod waits, or what its interfaces are"),
    "check": ("nicbus_cli.cluster.check", "compare the nodes, and name the odd ones"),
    "test": ("nicbus_cli.fabric.command", "probe a class's rails, and name the wrong cable"),
    "bundle": ("nicbus_cli.cluster.bundle", "write an archive for support"),
    "in-use": ("nicbus_cli.cluster.in_use", "list the claims that still need nicbus"),
    "up": ("nicbus_cli.node.up", "run the bus and the four services on this node"),
    "status": ("nicbus_cli.node.status", "show each part's health, and the node's claims"),
    "devices": ("nicbus_cli.node.devices", "show every link, and why one is not published"),
    "tap": ("nicbus_cli.node.tap", "follow the traffic on the bus"),
    "validate": ("nicbus_cli.manifests.validate", "check the dra.net configs in manifests"),
    "convert": ("nicbus_cli.manifests.convert", "turn Multus's manifests into classes and claims"),
    "cleanup": ("nicbus_netagent.cleanup", "restore every device; --force also from running pods"),
    "plugin": ("nicbus_plugin.main", "the service that faces the kubelet and the runtime"),
    "netagent": ("nicbus_netagent.main", "the service that does the kernel work"),
    "publisher": ("nicbus_publisher.main", "the service that writes ResourceSlices"),
    "events": ("nicbus_events.main", "the service that writes Events and serves metrics"),
    "controller": ("nicbus_controller.main", "the cluster's one controller, on no pod's path"),
    "bus-init": ("nicbus_cli.node.bus_init", "make the bus's certificate, passwords and config"),
    "demo": ("nicbus_lab.demo", "show nicbus at work on a throwaway cluster"),
    "lab": ("nicbus_lab.cli", "start, enter or stop the throwaway cluster"),
}

# Every node runs these four, so each starts Python anew with options that only its command line
# can set. They leave docstrings and tracebacks' columns out of memory: 7 MiB on each node.
# -OO drops `assert` too, so a service may use that only to tell mypy what it can't see.
_SERVICES = ("plugin", "netagent", "publisher", "events")
_LEAN = ("-OO", "-X", "no_debug_ranges")
# glibc keeps freed blocks for each thread, where no trim reaches them: 4 MiB after a burst of pods.
_NO_THREAD_CACHE = "glibc.malloc.tcache_count=0"


def usage() -> str:
    rows = (f"  {name:<10} {summary}" for name, (_, summary) in COMMANDS.items())
    return "\n".join(["usage: nicbus COMMAND [--help], or nicbus --version", "", *rows])


#: `nicbus COMMAND --help` shows a command's flags, and `nicbus --version` shows the version.
#: `pip install .` also installs the command as `kubectl nicbus`. Any command can end with the exit
#: statuses below the list.
#: @exit 2: The usage is wrong.
#: @exit 130: Ctrl-C ended it.
#: @exit 141: The reader of its output has gone, as `head` does.
def main() -> int:
    if sys.argv[1:] and sys.argv[1] in _SERVICES and sys.flags.optimize < 2:
        #: @variable GLIBC_TUNABLES: A node's services put `glibc.malloc.tcache_count=0` before it.
        tunables = filter(None, [_NO_THREAD_CACHE, os.environ.get("GLIBC_TUNABLES")])
        os.environ["GLIBC_TUNABLES"] = ":".join(tunables)
        os.execv(sys.executable, [sys.executable, *_LEAN, *sys.orig_argv[1:]])
    return run_command()


def run_command() -> int:
    command, *argv = sys.argv[1:] or ["help"]
    if command in ("help", "-h", "-help", "--help"):
        print(usage())
        return 0
    if command in ("version", "--version"):
        print(f"nicbus {__version__}")
        return 0
    if command.startswith("-") and (later := next(filter(COMMANDS.get, argv), None)):
        argv.remove(later)  # kubectl takes its flags before the command too.
        command, argv = later, [command, *argv]
    if command not in COMMANDS:
        print(f"nicbus: there is no command {command!r}\n\n{usage()}", file=sys.stderr)
        return 2
    module, _ = COMMANDS[command]
    if not importlib.util.find_spec(module.partition(".")[0]):
        print(f"nicbus: the image has no lab, so run `{command}` from a checkout", file=sys.stderr)
        return 2
    trim_libraries()
    try:
        return int(importlib.import_module(module).main(argv))
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader, such as `head`, has gone: keep the flush at exit from complaining too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
