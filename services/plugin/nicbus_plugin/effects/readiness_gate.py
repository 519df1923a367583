"""The readiness gate dra.net/NetworkReady: a pod's condition, true while its devices work.

The kubelet keeps a condition that is not its own, and works out the pod's readiness again as soon
as one changes.
"""

import asyncio
import json
import logging
import time
from typing import NamedTuple

import msgspec

from nicbus.base import context
from nicbus.bus.claim_messages import Condition as DeviceCondition
from nicbus.bus.messages import Ref
from nicbus.kube.client import Api
from nicbus.kube.errors import ApiError
from nicbus.kube.objects import Condition, Fields, Object, ref_of, timestamp
from nicbus.kube.paths import pod_path
from nicbus.kube.pods import NETWORK_READY, Pod
from nicbus.kube.reconciler import Reconciler
from nicbus.networks.health import fault_of_interface, named_cause
from nicbus_plugin.effects.status import AFTER_REPLY_S, MAX_MESSAGE_CHARS, WRITES_AT_ONCE
from nicbus_plugin.lifecycle.state.doubts import Doubt
from nicbus_plugin.lifecycle.state.node import Node
from nicbus_plugin.lifecycle.state.records import PodRecord

log = logging.getLogger(__name__)

_BY_CONDITION_TYPE = "application/strategic-merge-patch+json"


class Verdict(NamedTuple):
    status: str
    reason: str
    message: str = ""


class _Status(Fields, kw_only=True):
    conditions: tuple[Condition, ...] = ()


class _StoredPod(Object, kw_only=True):
    status: _Status = msgspec.field(default_factory=_Status)


def verdict_on(pod: PodRecord) -> Verdict | None:
    """None leaves the condition as it is, so that a restart of nicbus makes no pod unready.

    The kubelet itself counts a pod with no sandbox as unready.
    """
    if not pod.is_read or pod.has_ended:
        return None
    if not pod.to_attach:
        return Verdict("True", "NoDevices", "the pod has no device of nicbus's")
    sandbox = pod.live_sandbox
    if sandbox is None or Doubt.WHAT_IS_ATTACHED in sandbox.doubts:
        return None
    if lacking := [n.claim.name for n in pod.to_attach if n.claim.uid not in sandbox.attachments]:
        return Verdict("False", "NotAttached", f"the pod lacks the devices of claim {lacking[0]}")
    ports: dict[str, list[list[DeviceCondition]]] = {}
    for device in sandbox.devices:
        failing = [condition for condition in device.conditions if not condition.ok]
        ports.setdefault(device.interface_name or device.device, []).append(failing)
    if faults := {name: fault for name in ports if (fault := fault_of_interface(ports[name]))}:
        causes = (named_cause(name, f.message or f.reason) for name, f in sorted(faults.items()))
        message = "; ".join(causes)[:MAX_MESSAGE_CHARS].encode(errors="replace").decode()
        return Verdict("False", faults[min(faults)].reason, message)
    return Verdict("True", "NetworkReady")


class ReadinessGates:
    def __init__(self, api: Api, node: Node) -> None:
        self._api, self._node = api, node
        self._pods: dict[str, Ref] = {}  # Those that have the gate, by uid.
        self._wished: dict[str, Verdict] = {}  # Since the pod last changed.
        self._is_look_due = False
        self._reconciler: Reconciler[Ref, Verdict] = Reconciler(
            "writing a pod's readiness gate", update=self._update, at_once=WRITES_AT_ONCE
        )

    def pod_changed(self, pod: Pod, *, is_deleted: bool) -> None:
        """The watch keeps no conditions, so any change has the pod's read and compared again."""
        ref = ref_of(pod)
        self._wished.pop(ref.uid, None)
        if is_deleted or pod.has_ended:
            self._pods.pop(ref.uid, None)
            self._reconciler.forget(ref)
        else:
            self._pods[ref.uid] = ref

    def look_soon(self) -> None:
        """Call after each step of the lifecycle."""
        if self._pods and not self._is_look_due:
            self._is_look_due = True
            asyncio.get_running_loop().call_later(AFTER_REPLY_S, self._look)

    def _look(self) -> None:
        self._is_look_due = False
        for uid, ref in self._pods.items():
            verdict = verdict_on(record) if (record := self._node.pods.get(uid)) else None
            if verdict and verdict != self._wished.get(uid):
                self._wished[uid] = verdict
                self._reconciler.update(ref, verdict)

    async def _update(self, pod: Ref, verdict: Verdict) -> None:
        with context.about(pod=pod):
            try:
                await self._write(pod, verdict)
            except ApiError as error:
                if not error.transient and error.status not in (404, 409):
                    log.warning("can't set the pod's condition %s: %s", NETWORK_READY, error)
                if error.transient or error.status in (403, 409):
                    raise

    async def _write(self, pod: Ref, verdict: Verdict) -> None:
        stored = await self._api.get(pod_path(pod), type=_StoredPod)
        old = next((c for c in stored.status.conditions if c.type == NETWORK_READY), Condition())
        is_right = (old.status, old.message) == (verdict.status, verdict.message)
        if is_right or stored.metadata.uid != pod.uid:
            return
        condition = {"type": NETWORK_READY, **verdict._asdict()}
        if old.status != verdict.status:
            condition["lastTransitionTime"] = timestamp(time.time())
        patch = {"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}}
        body = json.dumps(patch).encode()
        await self._api.exchange("PATCH", f"{pod_path(pod)}/status", body, form=_BY_CONDITION_TYPE)
