"""The DRAResourceHealth service.

It reports only claimed devices: the kubelet shows no others, and saves each report to disk.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any, NoReturn

import grpc

from nicbus.base.tasks import wait_until_set
from nicbus.bus import claim_subjects
from nicbus.bus.claim_messages import ListClaims
from nicbus.bus.client import Bus
from nicbus.bus.messages import Code, Refused
from nicbus_plugin.effects.driver import Driver
from nicbus_plugin.pb import health_pb2 as health
from nicbus_plugin.resolve.inventory import Devices

VERSIONS = ("v1", "v1alpha1")
RESEND_S = 10.0  # The kubelet doubts a report after 30 s.
GAP_S = 0.1

_Report = dict[tuple[str, str], tuple["health.HealthStatus.ValueType", str]]


class Health:
    def __init__(self, bus: Bus, driver: Driver, devices: Devices) -> None:
        self._bus, self._node, self._devices = bus, driver.node, devices
        self._silence = ""  # Why netagent's last inventory can't be trusted.
        self._listeners: set[asyncio.Event] = set()
        driver.on_needs = self._changed
        devices.on_change.append(self._changed)
        devices.on_return.append(lambda: self._set_silence(""))

    async def run(self) -> NoReturn:
        """Probe netagent. It publishes only changes, so its death would go unnoticed."""
        changed = asyncio.Event()
        self._listeners.add(changed)
        while True:
            while not any(self._node.live_needs()):
                changed.clear()
                await changed.wait()
            await asyncio.sleep(RESEND_S)
            if need := next(self._node.live_needs(), None):
                try:
                    await self._bus.request(claim_subjects.LIST, ListClaims(uid=need.claim.uid))
                except Refused as refusal:
                    self._set_silence("" if refusal.code == Code.PENDING else refusal.message)
                else:
                    self._set_silence("")

    def _set_silence(self, why: str) -> None:
        if why != self._silence:
            self._silence = why
            self._changed()

    def handlers(self) -> list[grpc.GenericRpcHandler]:
        method: grpc.RpcMethodHandler[Any, Any] = grpc.unary_stream_rpc_method_handler(
            self._stream,
            health.NodeWatchResourcesRequest.FromString,
            health.NodeWatchResourcesResponse.SerializeToString,
        )
        return [
            grpc.method_handlers_generic_handler(
                f"{version}.DRAResourceHealth", {"NodeWatchResources": method}
            )
            for version in VERSIONS
        ]

    def _changed(self) -> None:
        for listener in self._listeners:
            listener.set()

    def _judge(self, name: str) -> tuple["health.HealthStatus.ValueType", str]:
        if self._silence or self._devices.by_name is None:
            return health.UNKNOWN, self._silence or "nicbus's netagent has not answered yet"
        if (device := self._devices.by_name.get(name)) is None:
            return health.UNHEALTHY, f"device {name} is missing from the node"
        if device.unhealthy:
            return health.UNHEALTHY, device.unhealthy.message
        return health.HEALTHY, ""

    def _report(self) -> _Report:
        needs = self._node.live_needs()
        granted = (grant for need in needs for grant in need.to_attach + need.to_watch)
        return {(grant.pool, grant.device): self._judge(grant.device) for grant in granted}

    async def _stream(
        self, _request: health.NodeWatchResourcesRequest, _caller: object
    ) -> AsyncIterator[health.NodeWatchResourcesResponse]:
        changed = asyncio.Event()
        self._listeners.add(changed)
        sent: _Report = {}
        resend_at = 0.0
        try:
            while True:
                changed.clear()
                report = self._report()
                # A device that merely drops out of the report is not worth sending it for.
                if not report.items() <= sent.items() or time.monotonic() >= resend_at:
                    if report or sent:
                        yield _response(report)
                    sent, resend_at = report, time.monotonic() + RESEND_S
                await asyncio.sleep(GAP_S)
                if report or sent:
                    await wait_until_set(changed, resend_at - time.monotonic())
                else:
                    await changed.wait()
        finally:
            self._listeners.discard(changed)


def _response(report: _Report) -> health.NodeWatchResourcesResponse:
    return health.NodeWatchResourcesResponse(
        devices=[
            health.DeviceHealth(
                device=health.DeviceIdentifier(pool_name=pool, device_name=name),
                health=status,
                message=message,
                last_updated_time=int(time.time()),
            )
            for (pool, name), (status, message) in report.items()
        ]
    )
