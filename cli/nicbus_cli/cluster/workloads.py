"""Explains a Job, a Deployment, a StatefulSet or a DaemonSet, by its pods."""

import asyncio
import re
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from nicbus.base.errors import Fatal
from nicbus.base.text import count, some
from nicbus.kube.claims import DetailedClaim
from nicbus.kube.labels import LabelSelector
from nicbus.kube.objects import Condition, Fields, Object
from nicbus.kube.paths import CORE, path_of
from nicbus.kube.pods import DetailedPod
from nicbus_cli.cluster import explanation
from nicbus_cli.cluster.answer import Explanation
from nicbus_cli.cluster.command import natural
from nicbus_cli.cluster.reader import Cluster

MOST_PODS = 20  # Each costs a few requests. Those with trouble go first.
MOST_UNSCHEDULED = 3  # Each costs a pass over the cluster's devices, and they seldom differ.


class _Spec(Fields, kw_only=True):
    selector: LabelSelector
    replicas: int | None = None
    suspend: bool = False


class _Status(Fields, kw_only=True):
    conditions: tuple[Condition, ...] = ()


class _Workload(Object, kw_only=True):
    spec: _Spec
    status: _Status = msgspec.field(default_factory=_Status)


class Kind(NamedTuple):
    name: str
    group: str

    async def explain(self, cluster: Cluster, namespace: str, name: str) -> Explanation:
        word = self.name.lower()
        path = path_of(f"/apis/{self.group}/v1", f"{word}s", namespace, name)
        if (workload := await cluster.find(path, _Workload)) is None:
            raise Fatal(f"there is no {word} {name} in namespace {namespace}")
        selector = _as_query(workload.spec.selector)
        listed = cluster.listed(
            path_of(CORE, "pods", namespace), DetailedPod, labelSelector=selector
        )
        pods = [pod for pod in await listed if not pod.has_ended]
        running = sum(map(_runs, pods))
        wanted = max(len(pods), workload.spec.replicas or 0)
        state = f"{running} of {count(wanted, 'pod')} running" if wanted else "no pod"
        reasons = await self._own_reasons(cluster, workload, has_all=len(pods) >= max(wanted, 1))

        claims = {claim.metadata.name: claim for claim in await cluster.claims(namespace)}
        pods.sort(key=lambda pod: (_is_well(pod, claims), natural(pod.metadata.name)))
        others = [pod for pod in pods if not pod.spec.node_name][MOST_UNSCHEDULED:]
        left_out = {pod.metadata.uid for pod in others}
        pods = [pod for pod in pods if pod.metadata.uid not in left_out]
        pods, others = pods[:MOST_PODS], others + pods[MOST_PODS:]
        answers = await asyncio.gather(*(explanation.about(cluster, pod) for pod in pods))
        reasons += _grouped(pods, answers)
        if others:
            unwell = sum(not _is_well(pod, claims) for pod in others)
            reasons.append(f"{count(len(others), 'more pod')} not shown, {unwell} with trouble.")
        interfaces = [
            {"pod": pod.metadata.name} | row
            for pod, answer in zip(pods, answers, strict=True)
            for row in answer.interfaces
        ]
        return Explanation(f"{word} {workload.metadata} has {state}.", reasons, interfaces)

    async def _own_reasons(
        self, cluster: Cluster, workload: _Workload, *, has_all: bool
    ) -> list[str]:
        """Why pods have not been made, as when a quota refuses them."""
        if workload.spec.suspend:
            return ["It is suspended."]
        conditions = {c.type: c for c in workload.status.conditions if c.status == "True"}
        if "Complete" in conditions:
            return ["It has completed."]
        if failure := conditions.get("Failed"):
            return [f"It has failed: {failure.message}"]
        if has_all or workload.spec.replicas == 0:
            return []
        if refusal := conditions.get("ReplicaFailure"):
            return [f"It can't make a pod: {refusal.message}"]
        meta = workload.metadata
        events = await cluster.warnings(self.name, meta.name, meta.namespace, meta.uid)
        return [f"{event.reason}: {event.message}" for event in events[:1]]


JOB = Kind("Job", "batch")
DEPLOYMENT = Kind("Deployment", "apps")
STATEFUL_SET = Kind("StatefulSet", "apps")
DAEMON_SET = Kind("DaemonSet", "apps")


def _as_query(selector: LabelSelector) -> str:
    forms = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}
    terms = [f"{key}={value}" for key, value in selector.match_labels.items()]
    for term in selector.match_expressions:
        terms.append(forms[term.operator].format(term.key, ",".join(term.values)))
    return ",".join(terms)


def _runs(pod: DetailedPod) -> bool:
    return pod.status.phase == "Running" and not pod.metadata.deletion_timestamp


def _is_well(pod: DetailedPod, claims: dict[str, DetailedClaim]) -> bool:
    own = (claims[name] for name in pod.claim_names() if name in claims)
    return _runs(pod) and not any(entry.faults for claim in own for entry in claim.status.devices)


def _grouped(pods: list[DetailedPod], answers: list[Explanation]) -> Iterator[str]:
    """The first of each set of pods that have the same trouble, and the names of the others."""
    groups: dict[str, list[tuple[DetailedPod, Explanation]]] = {}
    for pod, answer in zip(pods, answers, strict=True):
        if answer.reasons or not answer.interfaces:
            names = sorted([pod.metadata.name, pod.spec.node_name, *pod.claim_names()], key=len)
            own_names = "|".join(map(re.escape, filter(None, reversed(names))))
            trouble = re.sub(own_names, "", "\n".join([answer.summary, *answer.reasons]))
            groups.setdefault(trouble, []).append((pod, answer))
    for (_, answer), *alike in groups.values():
        yield answer.summary
        yield from (f"  {line}" for line in answer.reasons)
        if alike:
            yield f"  So too for {some([pod.metadata.name for pod, _ in alike])}."
