"""What the commands that read a cluster share: kubectl's flags, the connection, and output."""

import argparse
import asyncio
import io
import json
import logging
import re
import sys
from collections.abc import Awaitable, Callable, Sequence

from nicbus.base.errors import Fatal
from nicbus.base.text import escape
from nicbus.kube import kubeconfig
from nicbus.kube.client import connect
from nicbus.kube.errors import ApiError
from nicbus.kube.names import is_dns_label, is_dns_subdomain
from nicbus.settings.model import Settings
from nicbus_cli.cluster.reader import Cluster

#: @topic Reading a cluster
#: `get`, `explain`, `check`, `bundle` and `in-use` need only a kubeconfig that may read, and load
#: nothing that needs Linux. They read ResourceSlices, DeviceClasses, DeviceTaintRules, claims and
#: their templates, IPAddresses, Nodes, pods, workloads, Services, EndpointSlices and Events.
#:
#: If you may not read something that an answer can do without, the command says so and goes on.
#: With only one namespace's pods, claims, templates and Events, `get claims`, `get addresses` and
#: `explain` still answer, but `explain` can't say why a pod is `Pending`.
#:
#: These commands and `test` take kubectl's flags:

Work = Callable[[Cluster, argparse.Namespace], Awaitable[int]]


def name(text: str) -> str:
    if not is_dns_subdomain(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a Kubernetes name")
    return text


def _namespace(text: str) -> str:
    if not is_dns_label(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a namespace's name")
    return text


def make_parser(command: str, description: str, *formats: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"nicbus {command}", description=description)
    parser.add_argument(
        "--kubeconfig", help="the kubeconfig; by default $KUBECONFIG, or else ~/.kube/config"
    )
    parser.add_argument(
        "--context", default="", help="the kubeconfig's context; by default its current one"
    )
    parser.add_argument(
        "-n", "--namespace", type=_namespace, help="the namespace; by default the context's"
    )
    if formats:
        parser.add_argument("-o", "--output", choices=formats, help="the form of the output")
    return parser


def run(work: Work, options: argparse.Namespace, command: str) -> int:
    """Returns the exit status: 2 if the cluster can't be read, so that 1 can mean a finding."""

    async def connected() -> int:
        path = kubeconfig.choose(options.kubeconfig, options.context)
        async with await connect(Settings(kubeconfig=path), options.context) as api:
            options.namespace = options.namespace or _namespace(api.default_namespace)
            cluster = Cluster(api, options.namespace)
            status = await work(cluster, options)
            if cluster.unread:
                unread = ", ".join(cluster.unread)
                say(f"nicbus {command}: you may not read {unread}, so this is partial")
            return status

    logging.disable()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return asyncio.run(connected())
    except (Fatal, ApiError, argparse.ArgumentTypeError) as error:
        say(f"nicbus {command}: {error}")
        return 2


def say(message: str) -> None:
    print(escape(message), file=sys.stderr)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = [*filter(None, [header]), *([escape(cell) or "-" for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    print("\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in table))


def natural(text: str) -> list[tuple[int, str]]:
    """A key under which node9 sorts before node10."""
    return [(len(part) * part.isdigit(), part) for part in re.split(r"(\d+)", text)]
