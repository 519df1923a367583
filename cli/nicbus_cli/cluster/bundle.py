"""`nicbus bundle`: one archive for support."""

import argparse
import asyncio
import contextlib
import io
import json
import re
import tarfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from nicbus import DRIVER, __version__
from nicbus.base.errors import Fatal
from nicbus.kube.errors import ApiError
from nicbus.kube.locks import OUR_LOCKS
from nicbus.kube.pages import each
from nicbus.kube.paths import CORE, IP_ADDRESSES, RESOURCES, path_of
from nicbus.kube.pods import DetailedPod
from nicbus_cli.cluster import command, comparison, excerpts, redaction, tables
from nicbus_cli.cluster.excerpts import Object, excerpt
from nicbus_cli.cluster.findings import Finding
from nicbus_cli.cluster.reader import Cluster

MOST_NODES = 10
LOG_LINES = 5000
_CONTAINERS = ("netagent", "plugin", "publisher", "events", "nats")


class _Bundle:
    """Fills the archive. Given a namespace, it leaves out all that is about any other."""

    def __init__(self, cluster: Cluster, archive: tarfile.TarFile, namespace: str) -> None:
        self._cluster, self._api, self._archive = cluster, cluster.api, archive
        self.namespace = namespace
        self.missing: list[str] = []
        self.nodes_in_use: set[str] = set()  # By the claims that are in the bundle.
        self._classes: set[str] = set()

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
        ours = f"spec.driver={DRIVER}"
        reported = f"reportingComponent={DRIVER}"
        lists = {
            "resourceslices": self._lines(
                path_of(RESOURCES, "resourceslices"), _slice, fieldSelector=ours
            ),
            "deviceclasses": self._lines(path_of(RESOURCES, "deviceclasses"), self._class),
            "resourceclaims": self._lines(
                path_of(RESOURCES, "resourceclaims", self.namespace), self._claim
            ),
            "ipaddresses": self._lines(IP_ADDRESSES, self._lock, labelSelector=OUR_LOCKS),
            "events": self._lines(
                path_of(CORE, "events", self.namespace), self._event, fieldSelector=reported
            ),
        }
        await self.add("version.json", _as_json(self._api.get("/version", type=dict)))
        await self.add("nodes.json", _as_json(tables.nodes(self._cluster, tables.Scope())))
        for name, lines in lists.items():  # In turn: the classes tell which claims are nicbus's.
            await self.add(f"{name}.jsonl", lines)

    async def _lines(self, path: str, part_of: Callable[[Object], object], **query: str) -> str:
        items = each(self._api, path, dict[str, Any], {**query, "limit": "100"})
        return "".join([json.dumps(part) + "\n" async for item in items if (part := part_of(item))])

    def _class(self, device_class: Object) -> object:
        if not excerpts.is_our_class(device_class):
            return None
        self._classes.add(device_class["metadata"]["name"])
        return excerpt(device_class, excerpts.DEVICE_CLASS)

    def _claim(self, claim: Object) -> object:
        self.nodes_in_use.update(result["pool"] for result in excerpts.our_results(claim))
        return excerpts.our_part(claim, self._classes)

    def _lock(self, lock: Object) -> object:
        return self._covers(lock["spec"]["parentRef"]) and excerpt(lock, excerpts.LOCK)

    def _event(self, event: Object) -> object:
        return self._covers(event["involvedObject"]) and excerpt(event, excerpts.EVENT)

    def _covers(self, reference: Object) -> bool:
        return self.namespace in ("", reference.get("namespace"))

    def is_in_scope(self, text: str) -> bool:
        """Whether the text names a pod or a claim of the namespace, if there is one."""
        return not self.namespace or bool(re.search(rf"""(^|[\s="']){self.namespace}/""", text))

    async def _log(self, pod: DetailedPod, container: str) -> str:
        path = path_of(CORE, "pods", pod.metadata.namespace, pod.metadata.name)
        asked = f"{path}/log?container={container}&tailLines={LOG_LINES}"
        raw = await self._api.exchange("GET", asked, accept="*/*")
        lines = redaction.text(raw.decode(errors="replace")).splitlines(keepends=True)
        return "".join(filter(self.is_in_scope, lines))

    async def add_controllers(self) -> None:
        for pod in await self._cluster.controller_pods():
            if pod.status.phase == "Running":
                await self.add(f"controller/{pod.metadata.name}.log", self._log(pod, "controller"))

    async def add_node(self, pod: DetailedPod) -> None:
        async def printed(name: str) -> Any:
            raw = await self._api.execute(path, "netagent", "nicbus", name, "--json")
            if not raw:
                raise ValueError("it printed nothing")
            return json.loads(raw)

        async def status() -> object:
            report = await printed("status")
            # What a provider gave for a hold is the provider's own.
            claims = [
                claim | {"holds": excerpt(claim.get("holds", []), excerpts.HOLD)}
                for claim in report["claims"] or ()
                if self._covers(claim["claim"])
            ]
            return report | {"claims": report["claims"] and claims}

        async def devices() -> object:
            return [
                device | {"claims": list(filter(self.is_in_scope, device["claims"]))}
                for device in await printed("devices")
            ]

        async def manifest() -> str:
            whole = await self._api.get(path, type=dict)
            return json.dumps(excerpt(whole, excerpts.DRIVER_POD), indent=2) + "\n"

        folder = f"nodes/{pod.spec.node_name}"
        path = path_of(CORE, "pods", pod.metadata.namespace, pod.metadata.name)
        await asyncio.gather(
            self.add(f"{folder}/pod.json", manifest()),
            *(self.add(f"{folder}/{name}.log", self._log(pod, name)) for name in _CONTAINERS),
            self.add(f"{folder}/status.json", _as_json(status())),
            self.add(f"{folder}/devices.json", _as_json(devices())),
        )


def _slice(resource_slice: Object) -> object:
    return excerpt(resource_slice, excerpts.SLICE)


async def _as_json(reading: Awaitable[object]) -> str:
    return json.dumps(redaction.value(await reading), indent=2) + "\n"


async def _bundle(cluster: Cluster, options: argparse.Namespace) -> int:
    await cluster.api.get("/version", type=dict)  # With no cluster, no archive is begun.
    path = options.file or Path(time.strftime("nicbus-bundle-%Y%m%d-%H%M%S.tar.gz"))
    try:
        with tarfile.open(path, "x:gz") as archive:
            bundle = _Bundle(cluster, archive, options.only_namespace)
            await _fill(bundle, cluster, options.node)
    except OSError as error:
        raise Fatal(f"can't write {path}: {error.strerror}") from None
    for line in bundle.missing:
        command.say(f"not in the bundle: {line}")
    print(path)
    return 0


async def _fill(bundle: _Bundle, cluster: Cluster, asked: list[str]) -> None:
    findings: list[Finding] = []
    await bundle.add_cluster()
    with contextlib.suppress(ApiError):  # The lists that it needs are named as missing.
        findings, _ = await comparison.compare(cluster)
        findings = [
            # A class's fault may quote its config, which the bundle shows only in part.
            finding._replace(message=finding.message.partition(":")[0])
            if finding.check == "class"
            else finding
            for finding in findings
            if finding.check not in ("unlisted", "request", "orphaned")
            or bundle.is_in_scope(finding.message)
        ]
        bundle.write(
            "check.json", json.dumps([finding._asdict() for finding in findings], indent=2)
        )
    await bundle.add_controllers()
    pods = await cluster.driver_pods()
    odd_first = [*dict.fromkeys([*(finding.node for finding in findings), *sorted(pods)])]
    odd_first = list(filter(None, odd_first))
    if bundle.namespace:
        odd_first = [name for name in odd_first if name in bundle.nodes_in_use]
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
    others = [f"what is not about the namespace {bundle.namespace}"] if bundle.namespace else []
    lines = [*others, *bundle.missing] or ["nothing"]
    bundle.write(
        "README.txt", f"Written by nicbus {__version__}. Not in it:\n" + "\n".join(lines) + "\n"
    )


def build_parser() -> argparse.ArgumentParser:
    description = (
        "Write the driver's objects, Events, logs and status to one archive, with no secrets."
    )
    description += " It covers every namespace, unless -n names one."
    parser = command.make_parser("bundle", description)
    parser.add_argument("file", nargs="?", type=Path, help="the .tar.gz to make; it must not exist")
    parser.add_argument(
        "--node",
        type=command.name,
        action="append",
        default=[],
        help=f"take this node's logs; by default up to {MOST_NODES} nodes', the odd ones first",
    )
    return parser


#: The archive has nicbus's slices, classes, claims, locks and Events, the controller's log, and the
#: result of `check`. For each chosen node it adds `nicbus status`, `nicbus devices` and each
#: container's last 5,000 lines of log. That needs `pods/exec` and `pods/log` in nicbus's namespace.
#: With `-n` it has only that namespace's claims, locks, Events and log lines.
#:
#: It reads no Secret or ConfigMap. It leaves out other drivers' data, foreign labels and
#: annotations, the values of variables, all of a URL but its scheme and host, and whatever looks
#: like a token or a key. It keeps names and addresses.
#: @exit 0: The archive is written. What could not be read is named on standard error and in its
#: `README.txt`.
#: @exit 2: The usage is wrong, the cluster can't be reached, or the file can't be written.
def main(argv: list[str]) -> int:
    options = build_parser().parse_args(argv)
    options.only_namespace = options.namespace or ""  # The context's does not narrow a bundle.
    return command.run(_bundle, options, "bundle")
