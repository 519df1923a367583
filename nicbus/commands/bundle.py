"""`nicbus bundle`: one archive for support."""

import argparse
import asyncio
import contextlib
import io
import json
import tarfile
import time
from collections.abc import Awaitable
from pathlib import Path
from typing import Any

from nicbus import __version__
from nicbus.cluster import command, comparison, redaction, tables
from nicbus.cluster.objects import Pod
from nicbus.cluster.view import CORE, LOCKS, OUR_LOCKS, RESOURCES, Cluster, path_of
from nicbus.errors import Fatal
from nicbus.kube.errors import ApiError
from nicbus.kube.objects import DRIVER
from nicbus.kube.pages import each

MOST_NODES = 10
LOG_LINES = 5000
_CONTAINERS = ("netagent", "plugin", "publisher", "events", "nats")
_LISTS = {
    "resourceslices": (
        path_of(RESOURCES, "resourceslices"),
        {"fieldSelector": f"spec.driver={DRIVER}"},
    ),
    "deviceclasses": (path_of(RESOURCES, "deviceclasses"), {}),
    "resourceclaims": (path_of(RESOURCES, "resourceclaims"), {}),
    "ipaddresses": (LOCKS, {"labelSelector": OUR_LOCKS}),
    "events": (path_of(CORE, "events"), {"fieldSelector": f"reportingComponent={DRIVER}"}),
}


class _Bundle:
    def __init__(self, cluster: Cluster, archive: tarfile.TarFile) -> None:
        self._cluster, self._api, self._archive = cluster, cluster.api, archive
        self.missing: list[str] = []

    def write(self, name: str, text: str) -> None:
        member = tarfile.TarInfo(f"nicbus-bundle/{name}")
        member.size, member.mtime = len(data := text.encode(errors="replace")), int(time.time())
        self._archive.addfile(member, io.BytesIO(data))

    async def add(self, name: str, making: Awaitable[str]) -> None:
        try:
            self.write(name, await making)
        except (ApiError, ValueError) as error:
            self.missing.append(redaction.text(f"{name}: {error}"))

    async def add_cluster(self) -> None:
        async def listing(path: str, query: dict[str, str]) -> str:
            items = each(self._api, path, dict[str, Any], {**query, "limit": "100"})
            return "".join([json.dumps(redaction.value(item)) + "\n" async for item in items])

        await self.add("version.json", _as_json(self._api.get("/version", type=dict)))
        await self.add("nodes.json", _as_json(tables.nodes(self._cluster, tables.Scope())))
        for name, (path, query) in _LISTS.items():
            await self.add(f"{name}.jsonl", listing(path, query))

    async def add_node(self, pod: Pod) -> None:
        async def log(container: str) -> str:
            asked = f"{path}/log?container={container}&tailLines={LOG_LINES}"
            raw = await self._api.exchange("GET", asked, accept="*/*")
            return redaction.text(raw.decode(errors="replace"))

        async def printed(name: str) -> object:
            raw = await self._api.execute(path, "netagent", "nicbus", name, "--json")
            if not raw:
                raise ValueError("it printed nothing")
            return json.loads(raw)

        folder = f"nodes/{pod.spec.node_name}"
        path = path_of(CORE, "pods", pod.metadata.namespace, pod.metadata.name)
        await asyncio.gather(
            self.add(f"{folder}/pod.json", _as_json(self._api.get(path, type=dict))),
            *(self.add(f"{folder}/{name}.log", log(name)) for name in _CONTAINERS),
            *(self.add(f"{folder}/{n}.json", _as_json(printed(n))) for n in ("status", "devices")),
        )


async def _as_json(reading: Awaitable[object]) -> str:
    return json.dumps(redaction.value(await reading), indent=2) + "\n"


async def _bundle(cluster: Cluster, options: argparse.Namespace) -> int:
    await cluster.api.get("/version", type=dict)  # With no cluster, no archive is begun.
    path = options.file or Path(time.strftime("nicbus-bundle-%Y%m%d-%H%M%S.tar.gz"))
    try:
        with tarfile.open(path, "x:gz") as archive:
            bundle = _Bundle(cluster, archive)
            await _fill(bundle, cluster, options.node)
    except OSError as error:
        raise Fatal(f"can't write {path}: {error.strerror}") from None
    for line in bundle.missing:
        command.say(f"not in the bundle: {line}")
    print(path)
    return 0


async def _fill(bundle: _Bundle, cluster: Cluster, asked: list[str]) -> None:
    findings: list[comparison.Finding] = []
    await bundle.add_cluster()
    with contextlib.suppress(ApiError):  # The lists that it needs are named as missing.
        findings, _ = await comparison.compare(cluster)
        bundle.write("check.json", json.dumps([one._asdict() for one in findings], indent=2))
    pods = await cluster.driver_pods()
    odd_first = [*dict.fromkeys([*(one.node for one in findings), *sorted(pods)])]
    for name in dict.fromkeys(asked) or odd_first[:MOST_NODES]:
        if name in pods:
            await bundle.add_node(pods[name])
        else:
            bundle.missing.append(f"nodes/{name}: no pod of nicbus's was found there")
    if not asked and len(odd_first) > MOST_NODES:
        bundle.missing.append(
            f"the logs of {len(odd_first) - MOST_NODES} more nodes: name some with --node"
        )
    if not pods:
        bundle.missing.append("every node's logs: no pod of nicbus's was found")
    lines = bundle.missing or ["nothing"]
    bundle.write(
        "README.txt", f"Written by nicbus {__version__}. Not in it:\n" + "\n".join(lines) + "\n"
    )


def main(argv: list[str]) -> int:
    description = (
        "Write the driver's objects, Events, logs and status to one archive, with no secrets."
    )
    parser = command.make_parser("bundle", description)
    parser.add_argument("file", nargs="?", type=Path, help="the .tar.gz to make; it must not exist")
    parser.add_argument(
        "--node",
        type=command.name,
        action="append",
        default=[],
        help=f"take this node's logs; by default up to {MOST_NODES} nodes', the odd ones first",
    )
    return command.run(_bundle, parser.parse_args(argv), "bundle")
