"""Why the node can't work, for /healthz and for the Node's DriverNotReady Events."""

import asyncio
import time
from collections.abc import Callable, Mapping
from typing import NoReturn

from nicbus.base import context
from nicbus.base.reasons import Reason
from nicbus.base.tasks import wait_until_set
from nicbus.bus import subjects
from nicbus.bus.messages import AskStatus, Failure, Refused, Status
from nicbus.service.service import Service
from nicbus_events.writer import Writer

#: @topic Health checks
#: `/healthz` on `--bind-address` asks all four services. It gives 200 if they answer within 0.8 s
#: and every required check passes. Otherwise it gives 503, with a line for each cause. A remote
#: caller needs [the token](metrics.md) to see the causes' messages. `nicbus status` shows every
#: check.
#: @check api-server (publisher, plugin): The API server is away, or refuses the watch. Check the
#: network and RBAC. It is required only in the publisher.
#: @check bus (all): nats-server is away. Read its log.
#: @check cdi (plugin): The container runtime has CDI off. Turn it on. With
#: `--unlisted-claims=allow` the check passes with a note.
#: @check devices (netagent): It has not finished starting. The message says what it waits for.
#: @check dranet (plugin, publisher, events): DraNet still runs on the node. nicbus takes over when
#: it stops.
#: @check events (events): Events can't be written just now. It is not required.
#: @check filter (publisher): [The filter](attributes.md#the-filter) fails on a device. It is not
#: required.
#: @check kubelet (plugin): The kubelet has not registered the driver, or has stopped since. Check
#: that it runs, and check `--kubelet-root-dir`.
#: @check metrics-token (events): The file of `--metrics-token-file` is missing or empty. It is not
#: required.
#: @check netagent (plugin, publisher): No inventory has come. Read netagent's log.
#: @check node (publisher): The Node can't be read. Check `--hostname-override` and RBAC.
#: @check nri (plugin): Turn on NRI in the container runtime, and check `--nri-socket`.
#: @check provider (publisher, plugin): See [ProviderFailed](#providerfailed). While it passes, its
#: message names the provider. It is not required.
#: @check sharing (publisher): See [DeviceSharingUnavailable](#devicesharingunavailable). It is not
#: required.
#: @check slices (publisher): The slices have not been accepted, or the node can't serve pods.

OTHERS = tuple(name for name in subjects.SERVICES if name != "events")

PROBE_TIMEOUT_S = 0.8  # The kubelet gives a probe one second.
# Each look wakes all five processes, which is much of an idle node's CPU time.
LOOK_EVERY_S, LOOK_AGAIN_S, LOOK_TIMEOUT_S = 10.0, 5.0, 2.0
GRACE_S = 10.0
# Checks that can't pass while another fails, and so are no cause of their own.
CONSEQUENCES = {
    "dranet": ("kubelet", "nri", "slices"),
    "api-server": ("node", "slices"),
    "node": ("slices",),
    **dict.fromkeys(("plugin", "kubelet", "nri", "netagent"), ("slices",)),
}


def explain(statuses: Mapping[str, Status | None]) -> dict[str, str]:
    """A sentence for each cause. Checks of one name are one cause, whichever services have them."""
    causes = {
        name: f"nicbus's {name} is not answering: see its log"
        for name, status in statuses.items()
        if status is None
    }
    for name, status in statuses.items():
        for check in status.checks if status else ():
            if check.required and not check.ok:
                detail = check.message or "it is not ok"
                causes.setdefault(check.name, f"{name}'s check {check.name} fails: {detail}")
    following = {name for cause in causes for name in CONSEQUENCES.get(cause, ())}
    return {cause: text for cause, text in causes.items() if cause not in following}


async def find_causes(service: Service, timeout_s: float) -> dict[str, str]:
    asked_at, waited_for = time.monotonic(), set[str]()

    async def ask(name: str) -> Status | None:
        try:
            return await service.bus.request(subjects.status(name), AskStatus(), timeout_s)
        except Refused:
            # A bus that works says at once that a service is not there.
            if time.monotonic() - asked_at > timeout_s / 2:
                waited_for.add(name)
            return None

    service.beat_if_nearly_due()
    statuses = dict(zip(OTHERS, await asyncio.gather(*map(ask, OTHERS)), strict=True))
    if not service.bus.connected.is_set():
        return {"bus": f"nicbus's bus is away ({service.bus.last_error}): see nats-server's log"}
    if waited_for == set(OTHERS):  # A frozen server keeps its connections open.
        return {"bus": "nothing answers on nicbus's bus: see nats-server's log and the node's load"}
    return explain(statuses | {service.name: service.status()})


class Episodes:
    """Reports a cause once, when it has lasted for the grace, and again only if it comes back."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._since: dict[str, float] = {}
        self._reported: set[str] = set()

    def newly_due(self, causes: Mapping[str, str]) -> list[str]:
        now = self._clock()
        self._since = {cause: self._since.get(cause, now) for cause in causes}
        # While the bus or a service is silent, other causes can't be seen and may still last.
        hidden = any(cause == "bus" or cause in OTHERS for cause in causes)
        self._reported = {
            cause
            for cause in self._reported
            if cause in causes or (hidden and cause != "bus" and cause not in OTHERS)
        }
        due = [c for c in causes if c not in self._reported and now - self._since[c] >= GRACE_S]
        self._reported.update(due)
        return [causes[cause] for cause in due]


class Probes:
    """The looks that /healthz takes. While the kubelet's find nothing, no other is needed."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._has_looked, self._has_failed = asyncio.Event(), False

    async def look(self) -> dict[str, str]:
        causes = await find_causes(self._service, PROBE_TIMEOUT_S)
        self._has_failed = bool(causes)
        self._has_looked.set()
        return causes

    async def until_look_is_due(self) -> None:
        """Return once a probe has failed, or a period has gone by with no probe."""
        patience_s = LOOK_EVERY_S
        while True:
            self._has_looked.clear()
            if not await wait_until_set(self._has_looked, patience_s) or self._has_failed:
                return
            patience_s = LOOK_EVERY_S + PROBE_TIMEOUT_S


async def report_unready_node(service: Service, writer: Writer, probes: Probes) -> NoReturn:
    """These failures go straight to the writer, as the bus may be what is away."""
    episodes = Episodes()
    while True:
        causes = await find_causes(service, LOOK_TIMEOUT_S)
        for cause in episodes.newly_due(causes):
            failure = Failure(
                id=context.new_id(),
                at=time.time(),
                service=service.name,
                reason=Reason.NODE_NOT_READY,
                kind="Node",
                message=f"nicbus is not ready on this node: {cause}",
            )
            await writer.take(failure)
        await (asyncio.sleep(LOOK_AGAIN_S) if causes else probes.until_look_is_due())
