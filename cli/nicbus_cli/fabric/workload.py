"""A run's claims and pods on the cluster: starting them, and removing them whatever happens."""

import asyncio
import contextlib
import json
import re
import secrets
import time
from collections import defaultdict
from collections.abc import Awaitable, Mapping
from functools import partial
from typing import NoReturn, Self, TypeVar

import msgspec

from nicbus import DRIVER
from nicbus.base.tasks import wait_until_set
from nicbus.base.text import count
from nicbus.kube.attach import Attached
from nicbus.kube.claims import Claim
from nicbus.kube.client import Ignored
from nicbus.kube.errors import ApiError, unless_gone
from nicbus.kube.objects import Condition, Fields, Meta, Object, failing_condition
from nicbus.kube.paths import CORE, RESOURCES, SLICES, path_of
from nicbus.kube.resource_slice import Slice
from nicbus.kube.watch import Watch
from nicbus_cli.cluster.command import say
from nicbus_cli.cluster.reader import Cluster, Device
from nicbus_cli.fabric import manifests, remote
from nicbus_cli.fabric.manifests import Images
from nicbus_cli.fabric.model import Link, Untested
from nicbus_cli.fabric.remote import Lost
from nicbus_cli.fabric.session import Progress
from nicbus_cli.fabric.survey import NO_CARRIER, Survey, health_fault

T = TypeVar("T", bound=Object)

_LIFE_S, _RENEW_S = 60, 15  # What a killed run leaves is deleted after at most the first.
_REQUESTS_AT_ONCE = 16
_LOOK_S = 0.1
_LASTING_S = 4.0  # A link's first check may fail while its switch port is still learning.
_REMOVAL_S = 60.0
_HOPELESS = (
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
)


class _Why(Fields, kw_only=True):
    reason: str = ""
    message: str = ""


class _State(Fields, kw_only=True):
    running: Fields | None = None
    waiting: _Why | None = None
    terminated: _Why | None = None


class _ContainerStatus(Fields, kw_only=True):
    name: str
    state: _State = msgspec.field(default_factory=_State)


class _Status(_Why, kw_only=True):
    phase: str = ""
    pod_ip: str = msgspec.field(default="", name="podIP")
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[_ContainerStatus, ...] = ()


class _Pod(Object, kw_only=True):
    status: _Status = msgspec.field(default_factory=_Status)

    @property
    def is_running(self) -> bool:
        containers = self.status.container_statuses
        return bool(containers) and all(entry.state.running for entry in containers)

    @property
    def why_hopeless(self) -> str:
        for entry in self.status.container_statuses:
            waiting = entry.state.waiting
            if why := entry.state.terminated or (
                waiting and waiting.reason in _HOPELESS and waiting
            ):
                last_words = why.message.strip().rpartition("\n")[2]
                return f"its container {entry.name} can't run: {why.reason} {last_words}".strip()
        return f"its pod has failed: {self.status.message}" if self.status.phase == "Failed" else ""


class _Event(Object, kw_only=True):
    involved_object: Meta = msgspec.field(default_factory=Meta)
    reason: str = ""
    message: str = ""


class Workload:
    """Use as a context manager. Raises ApiError."""

    def __init__(self, cluster: Cluster, class_name: str, progress: Progress) -> None:
        self._cluster, self._api = cluster, cluster.api
        self._class_name, self._progress = class_name, progress
        self._run, self._owner_uid = f"nicbus-test-{secrets.token_hex(3)}", ""
        self._jobs = path_of("/apis/batch/v1", "jobs", cluster.namespace)
        self._pods_path = path_of(CORE, "pods", cluster.namespace)
        self._claims_path = path_of(RESOURCES, "resourceclaims", cluster.namespace)
        # By name. A node's pod and its claim have the same.
        self._pods: dict[str, _Pod] = {}
        self._claims: dict[str, Claim] = {}
        self._warnings: dict[str, list[_Event]] = defaultdict(list)  # The newest last.
        self._made: list[str] = []
        self._slices: dict[str, dict[str, Slice]] = defaultdict(dict)  # By node, then by uid.
        self._watches: list[Watch[_Pod] | Watch[Claim] | Watch[Slice]] = []
        self._turn = asyncio.Semaphore(_REQUESTS_AT_ONCE)
        self._stack = contextlib.AsyncExitStack()
        self._progressed_at = 0.0

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        async with self._stack:
            await self._remove_all()

    def _keep_running(self, job: Awaitable[object]) -> None:
        self._stack.callback(asyncio.ensure_future(job).cancel)

    async def _watch(self) -> None:
        own = f"{manifests.RUN_LABEL}={self._run}"
        pods, claims = partial(_note_by_name, self._pods), partial(_note_by_name, self._claims)
        self._watches = [
            Watch(self._api, self._pods_path, _Pod, label_selector=own, on_change=pods),
            Watch(self._api, self._claims_path, Claim, label_selector=own, on_change=claims),
            Watch(
                self._api,
                SLICES,
                Slice,
                field_selector=f"spec.driver={DRIVER}",
                on_change=self._note_slice,
            ),
        ]
        for watch in self._watches:
            self._keep_running(watch.run())
        # The run can do without these, so a lack of the right to watch them is no error.
        events = path_of(CORE, "events", self._cluster.namespace)
        warnings = Watch(
            self._api, events, _Event, field_selector="type=Warning", on_change=self._note_event
        )
        self._keep_running(warnings.run())
        for watch in self._watches:
            if not await wait_until_set(watch.current, 15):
                raise ApiError(0, watch.last_error)

    def _note_slice(self, before: Slice | None, after: Slice | None) -> None:
        if before:
            del self._slices[before.spec.pool.name][before.metadata.uid]
        if after:
            self._slices[after.spec.pool.name][after.metadata.uid] = after

    def _note_event(self, _: _Event | None, event: _Event | None) -> None:
        if event and event.involved_object.name.startswith(self._run):
            self._warnings[event.involved_object.name].append(event)

    async def _renew(self) -> NoReturn:
        started_at = time.time()  # This clock goes on while a laptop sleeps, as the cluster's does.
        while True:
            await asyncio.sleep(_RENEW_S)
            spec = {"activeDeadlineSeconds": round(time.time() - started_at) + _LIFE_S}
            with contextlib.suppress(ApiError):
                await self._api.patch(f"{self._jobs}/{self._run}", {"spec": spec}, type=Ignored)

    async def start(
        self, survey: Survey, images: Mapping[str, Images], timeout_s: float
    ) -> dict[str, remote.Pod]:
        """The pods that run, by node. What keeps a node or a link out is added to the survey."""
        if not survey.to_claim:
            return {}
        await self._watch()
        job = manifests.owner(self._run, next(iter(images.values())).prober, _LIFE_S)
        self._owner_uid = (await self._api.create(self._jobs, job, type=Object)).metadata.uid
        self._keep_running(self._renew())
        pods: dict[str, remote.Pod | None] = {}

        async def start_on(node: str) -> None:
            try:
                pods[node] = await self._start_on(node, survey, images[node], timeout_s)
                self._progressed_at = time.monotonic()
            except (Lost, ApiError) as error:
                survey.untested.append(Untested(node, str(error)))
                pods[node] = None
            self._progress("starting pods", len(pods), len(survey.to_claim))

        self._progress("starting pods", 0, len(survey.to_claim))
        await asyncio.gather(*map(start_on, survey.to_claim))
        return {node: pod for node in survey.to_claim if (pod := pods[node])}

    async def _start_on(
        self, node: str, survey: Survey, images: Images, timeout_s: float
    ) -> remote.Pod | None:
        """A pod waits for all of its links, so it is made anew without those that are dead."""
        wanted = dict(survey.to_claim[node])
        while wanted:
            self._made.append(name := f"{self._run}-{len(self._made)}")
            meta = manifests.metadata(name, self._run, self._owner_uid)
            async with self._turn:
                claim = manifests.claim(meta, self._class_name, wanted.values())
                await self._api.create(self._claims_path, claim, type=Ignored)
                await self._api.create(
                    self._pods_path, manifests.pod(meta, node, images), type=Ignored
                )
            self._progressed_at = time.monotonic()
            if not (faults := await self._until_started(name, wanted, timeout_s)):
                return await self._attach(name, wanted, survey, has_tools=bool(images.tools))
            survey.faults |= faults
            wanted = {link: device for link, device in wanted.items() if link not in faults}
            await self._remove(name)
            while wanted and name in self._claims and not self._is_stalled(timeout_s):  # noqa: ASYNC110
                await asyncio.sleep(_LOOK_S)
        return None

    def _is_stalled(self, timeout_s: float) -> bool:
        return time.monotonic() > self._progressed_at + timeout_s

    async def _until_started(
        self, name: str, wanted: Mapping[Link, Device], timeout_s: float
    ) -> dict[Link, str]:
        """Returns the faults that hold the pod back, or none once it runs. Raises Lost."""
        dead: set[Link] = set()
        changed_at = time.monotonic()
        while True:
            pod, claim = self._pods.get(name), self._claims.get(name)
            if pod and claim and pod.is_running and _is_reported(claim):
                return {}
            if pod and pod.why_hopeless:
                raise Lost(pod.why_hopeless)
            faults = {link: self._fault_of(device, name) for link, device in wanted.items()}
            faults = {link: fault for link, fault in faults.items() if fault}
            if faults.keys() != dead:
                dead, changed_at = set(faults), time.monotonic()
            elif dead and time.monotonic() > changed_at + _LASTING_S:
                return faults
            if self._is_stalled(timeout_s):
                raise Lost(f"its pod did not start: {self._why_waiting(name, pod)}")
            await asyncio.sleep(_LOOK_S)

    def _fault_of(self, device: Device, name: str) -> str:
        # A link that is down on its node has no taint: only setting it up shows that it is dead.
        lacks_carrier = rf"\bdevice {device.entry.name}: ((?!device ).)*has no carrier"
        if any(re.search(lacks_carrier, event.message) for event in self._warnings[name]):
            return NO_CARRIER
        claim = self._claims.get(name)
        for entry in claim.status.devices if claim else ():
            failed = (
                c for c in entry.conditions or () if (c.type, c.status) == ("Reachable", "False")
            )
            if entry.device == device.entry.name and (condition := next(failed, None)):
                # Its first words name the link, as the finding does.
                return f"it fails the class's verify: {condition.message.split('): ', 1)[-1]}"
        for piece in self._slices[device.node].values():
            for current in (
                entry for entry in piece.spec.devices if entry.name == device.entry.name
            ):
                return health_fault(Device(device.node, current))
        return "the node has stopped offering it"

    def _why_waiting(self, name: str, pod: _Pod | None) -> str:
        if pod and (unscheduled := failing_condition(pod.status.conditions, "PodScheduled")):
            return unscheduled.message
        events = self._warnings[name]
        # The kubelet's own warning of a container that nicbus holds back names no cause.
        telling = [event for event in events if event.reason != "Failed"] or events
        return telling[-1].message if telling else "it has no Event that says why"

    async def _attach(
        self, name: str, wanted: Mapping[Link, Device], survey: Survey, *, has_tools: bool
    ) -> remote.Pod:
        names = {e.device: e.network.interface_name for e in self._claims[name].status.devices}
        address = self._pods[name].status.pod_ip
        devices: dict[str, remote.Device] = {}
        for link, device in wanted.items():
            interface = names.get(device.entry.name, "")
            if interface and any(other.interface == interface for other in devices.values()):
                why = f"it is one port of the bond {interface}, which is tested as a whole"
                survey.untested.append(Untested(link.node, why, link.rail))
                continue
            speed = device.get("speed")
            rdma_device = str(device.get("rdmaDevice") or "")
            devices[link.rail] = remote.Device(
                interface, rdma_device, speed if isinstance(speed, int) else 0
            )

        async def attach(container: str) -> Attached:
            async with self._turn:
                attaching = Attached.to(self._api, f"{self._pods_path}/{name}", container)
                return await self._stack.enter_async_context(attaching)

        prober = remote.Prober(await attach(manifests.PROBER))
        shell = remote.Shell(await attach(manifests.TOOLS)) if has_tools else None
        return remote.Pod(prober, devices, shell, address)

    async def _remove(self, name: str) -> None:
        async with self._turn:
            await self._api.delete(f"{self._pods_path}/{name}")
            await self._api.delete(f"{self._claims_path}/{name}")

    async def _remove_all(self) -> None:
        """Wait until the devices are free again, so that a job or another run can follow."""
        if not self._watches:
            return
        try:
            # The garbage collector then also finds what a request that was cut short has made.
            options = json.dumps({"propagationPolicy": "Background"}).encode()
            await unless_gone(self._api.exchange("DELETE", f"{self._jobs}/{self._run}", options))
            await asyncio.gather(*map(self._remove, self._made))
        except ApiError as error:
            if self._owner_uid:
                say(f"nicbus test: the Job {self._run} and its pods are left to expire: {error}")
            return
        left, self._progressed_at = len(self._made), time.monotonic()
        while (still := len(self._pods.keys() | self._claims.keys())) and not self._is_stalled(
            _REMOVAL_S
        ):
            if still != left:
                left, self._progressed_at = still, time.monotonic()
            self._progress("removing pods", len(self._made) - left, len(self._made))
            await asyncio.sleep(_LOOK_S)
        self._progress("removing pods", len(self._made), len(self._made))
        if still:
            say(f"nicbus test: {count(still, 'pod')} named {self._run}-* still ending")


def _note_by_name(by_name: dict[str, T], before: T | None, after: T | None) -> None:
    if after:
        by_name[after.metadata.name] = after
    elif before:
        by_name.pop(before.metadata.name, None)


def _is_reported(claim: Claim) -> bool:
    """The status that names each interface is written a moment after the pod may start."""
    entries = [claim.status_of(result) for result in claim.results()]
    return bool(entries) and all(
        entry.conditions and all(c.reason != "NotAttached" for c in entry.conditions)
        for entry in entries
    )
