"""Keeps jobs off blamed links with DeviceTaintRules, which outlive the command and nicbus."""

import asyncio
import hashlib
from collections.abc import Awaitable, Collection, Iterable, Mapping, Sequence

from nicbus import DRIVER
from nicbus.base.errors import Fatal
from nicbus.kube.client import Ignored
from nicbus.kube.device_taint_rules import PATHS, DeviceTaintRule, TaintSelector
from nicbus.kube.errors import ApiError
from nicbus.kube.objects import FullMeta
from nicbus_cli.cluster.reader import Cluster, Device
from nicbus_cli.fabric.model import FAILED_TEST, Check, Finding, Link, Report

#: @annotation dra.net/test-class (DeviceTaintRule): The class that `nicbus test` tested.
#: @annotation dra.net/test-checks (DeviceTaintRule): The checks that the link must pass for the
#: rule to go.
#: @annotation dra.net/test-finding (DeviceTaintRule): What was wrong.
_CLASS, _CHECKS, _FINDING = (f"{DRIVER}/test-{name}" for name in ("class", "checks", "finding"))
# A fault of a whole rail is seldom its links', and a taint on them all would stop every job.
_TAINTING = ("link", "cables", "node", "switch")
_OPTIONAL = {Check.TCP, Check.RDMA, Check.ACROSS}
_REQUESTS_AT_ONCE = 16


class _Rule(DeviceTaintRule, kw_only=True):
    metadata: FullMeta

    @property
    def key(self) -> tuple[str, str]:
        selector = self.spec.device_selector or TaintSelector()
        return selector.pool or "", selector.device or ""

    @property
    def checks(self) -> set[str]:
        return set(self.metadata.annotations.get(_CHECKS, "").split())


class Taints:
    """The rules of one class. Its methods raise ApiError."""

    def __init__(self, cluster: Cluster, class_name: str) -> None:
        self._cluster, self._class_name = cluster, class_name
        self._path, self._rules = "", list[_Rule]()

    async def read(self, *, is_required: bool) -> None:
        """Raises Fatal if they are required and the cluster has no such kind."""
        for self._path in PATHS:
            try:
                rules = await self._cluster.listed(self._path, _Rule, labelSelector=FAILED_TEST)
            except ApiError as error:
                if error.status == 403 and not is_required:
                    return
                if error.status != 404:
                    raise
            else:
                self._rules = [
                    r for r in rules if r.metadata.annotations.get(_CLASS) == self._class_name
                ]
                return
        if is_required:
            raise Fatal(
                "the cluster serves no DeviceTaintRule: turn on the feature gate DRADeviceTaints "
                "(from Kubernetes 1.35 also DRADeviceTaintRules) and that kind's API version"
            )

    async def lift_all(self, nodes: Collection[str] | None) -> int:
        return await self._lift(
            rule for rule in self._rules if nodes is None or rule.key[0] in nodes
        )

    async def lift_passed(self, report: Report, devices: Mapping[Link, Sequence[Device]]) -> int:
        """A link must pass what it failed: a run without --rdma says nothing about RDMA."""
        passed: dict[Link, set[str]] = {
            link: set() for link, verdict in report.verdicts().items() if verdict == "passed"
        }
        for pair in report.pairs:
            for link in filter(passed.__contains__, (pair.a, pair.b)):
                passed[link].update(check for check, symptom in pair.results.items() if not symptom)
        checks = {device.key: passed[link] for link in passed for device in devices.get(link, ())}
        return await self._lift(
            rule
            for rule in self._rules
            if rule.key in checks and rule.checks & _OPTIONAL <= checks[rule.key]
        )

    async def _lift(self, rules: Iterable[_Rule]) -> int:
        api = self._cluster.api
        return await _each(api.delete(f"{self._path}/{rule.metadata.name}") for rule in rules)

    async def add(self, report: Report, devices: Mapping[Link, Sequence[Device]]) -> int:
        blamed: dict[tuple[str, str], list[Finding]] = {}
        for finding in (finding for finding in report.findings if finding.kind in _TAINTING):
            for device in (device for link in finding.links for device in devices.get(link, ())):
                blamed.setdefault(device.key, []).append(finding)
        return await _each(self._write(key, findings) for key, findings in blamed.items())

    async def _write(self, key: tuple[str, str], findings: Sequence[Finding]) -> None:
        node, device = key
        digest = hashlib.sha256(repr((self._class_name, key)).encode()).hexdigest()[:10]
        name = f"nicbus-test-{node[:100].rstrip('.-')}-{device}-{digest}"
        checks = {str(check) for finding in findings for check in finding.symptoms}
        checks.update(*(rule.checks for rule in self._rules if rule.key == key))
        annotations = {
            _CLASS: self._class_name,
            _CHECKS: " ".join(sorted(checks)),
            _FINDING: f"{findings[0].where}: {findings[0].what}",
        }
        rule = {
            "apiVersion": self._path.removeprefix("/apis/").rpartition("/")[0],
            "kind": "DeviceTaintRule",
            "metadata": {"name": name, "labels": {FAILED_TEST: "true"}, "annotations": annotations},
            "spec": {
                "deviceSelector": {"driver": DRIVER, "pool": node, "device": device},
                "taint": {"key": FAILED_TEST, "value": findings[0].kind, "effect": "NoSchedule"},
            },
        }
        await self._cluster.api.apply(f"{self._path}/{name}", rule, manager="nicbus", type=Ignored)


async def _each(requests: Iterable[Awaitable[object]]) -> int:
    """Make the requests, a few at a time, and count them."""
    waiting = iter(requests)

    async def work() -> int:
        return len([await request for request in waiting])

    return sum(await asyncio.gather(*(work() for _ in range(_REQUESTS_AT_ONCE))))
