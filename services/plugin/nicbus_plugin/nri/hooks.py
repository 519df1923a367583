"""What the plugin says to each of the runtime's calls: wait, let through or refuse."""

import logging
from collections.abc import Callable, Sequence

from nicbus import context
from nicbus.messages import Code, Ref, Refused, Sandbox
from nicbus.tasks import PriorityGate, wait_until_set
from nicbus_plugin import cdi, metrics
from nicbus_plugin.attacher import Attacher, is_passing
from nicbus_plugin.pb import nri_pb2 as nri
from nicbus_plugin.pods import Pods
from nicbus_plugin.sandboxes import Box, Sandboxes

log = logging.getLogger(__name__)


def _sandbox(pod: nri.PodSandbox) -> Sandbox:
    netns = next((ns.path for ns in pod.linux.namespaces if ns.type == "network"), "")
    ref = Ref(namespace=pod.namespace, name=pod.name, uid=pod.uid)
    return Sandbox(id=pod.id, pod=ref, netns=netns)


def _can_have_claims(pod: nri.PodSandbox) -> bool:
    """A static pod can't, and may be the API server itself. Nor can a sandbox of no pod."""
    return bool(pod.uid) and pod.annotations.get("kubernetes.io/config.source", "api") == "api"


def _has_run(container: nri.Container) -> bool:
    """One that was given an older sandbox's CDI spec was stopped by that spec's hook."""
    return container.state == nri.CONTAINER_RUNNING or cdi.MARK not in container.env


def _adjustment(box: Box) -> nri.CreateContainerResponse:
    devices = [device for one in box.attachments.values() for device in one.devices]
    answer = nri.CreateContainerResponse()
    # The runtime fails a container that is given one path twice.
    for node in {node.path: node for device in devices for node in device.nodes}.values():
        mode = nri.OptionalFileMode(value=node.mode)
        answer.adjust.linux.devices.add(
            path=node.path, type="c", major=node.major, minor=node.minor, file_mode=mode
        )
    for name, value in cdi.environment(devices).items():
        answer.adjust.env.add(key=name, value=value)
    return answer


class Hooks:
    def __init__(
        self,
        pods: Pods,
        sandboxes: Sandboxes,
        attacher: Attacher,
        reconcile: Callable[[], object],
        gate: PriorityGate,
    ) -> None:
        self._pods, self._sandboxes, self._attacher = pods, sandboxes, attacher
        self._reconcile, self._gate = reconcile, gate
        self._refused: dict[str, str] = {}  # By pod uid: the code of its last refusal.
        pods.on_needs.append(self._needs_changed)

    def synchronize(
        self, pods: Sequence[nri.PodSandbox], containers: Sequence[nri.Container]
    ) -> None:
        # A dead sandbox has no path, or on some runtimes a path and no process.
        ordered = sorted(filter(_can_have_claims, pods), key=lambda pod: pod.pid != 0)
        listed = list(map(_sandbox, ordered))
        alive = {one.pod.uid: one for one in listed if one.netns}
        started = {container.pod_sandbox_id for container in containers if _has_run(container)}
        for box in self._sandboxes:
            box.unwatched |= box.racing
            if box.sandbox.pod.uid not in alive:
                self._sandboxes.drop(box)
        for sandbox in alive.values():
            box = self._sandboxes.find(sandbox) or self._sandboxes.add(Box(sandbox, found=True))
            box.started = sandbox.id in started
            if box.started:
                self._pods.note_container(sandbox.pod.uid)
            if self._refused.pop(sandbox.pod.uid, None):  # The refusal came too late.
                self._sandboxes.set_racing(box, True)
            box.unwatched = box.racing or (box.found and not box.attachments)
        boxes = {box.sandbox.id: box for box in self._sandboxes}
        for container in containers:
            if container.state == nri.CONTAINER_RUNNING and container.pod_sandbox_id in boxes:
                paths = {device.path for device in container.linux.devices}
                box = boxes[container.pod_sandbox_id]
                self._attacher.tell_of_missing_files(box, container.name, paths)
        dead = (one for one in listed if alive.get(one.pod.uid) is not one)
        self._sandboxes.unheard.synchronize(alive.values(), dead)
        self._reconcile()

    async def sandbox_event(self, event: int, pod: nri.PodSandbox) -> None:
        sandbox = _sandbox(pod)
        if event == nri.RUN_POD_SANDBOX:
            with metrics.runtime_call("RunPodSandbox") as call, context.about(pod=sandbox.pod):
                served = _can_have_claims(pod) and await self._run(sandbox)
                call.status = "success" if served else "noop"
            return
        stop = event == nri.STOP_POD_SANDBOX
        method = "StopPodSandbox" if stop else "RemovePodSandbox"
        with metrics.runtime_call(method) as call, context.about(pod=sandbox.pod):
            call.status = "success" if self._end(sandbox, stop=stop) else "noop"

    async def create_container(self, pod: nri.PodSandbox) -> nri.CreateContainerResponse:
        with metrics.runtime_call("CreateContainer") as call:
            if not _can_have_claims(pod):
                call.status = "noop"
                return nri.CreateContainerResponse()
            sandbox = _sandbox(pod)
            # Older runtimes may leave a sandbox out of both Synchronize and RunPodSandbox.
            box = self._sandboxes.find(sandbox) or self._sandboxes.add(Box(sandbox, found=True))
            with context.about(pod=sandbox.pod):
                if not box.has(await self._pods.needs(sandbox.pod)):
                    await self._hold_container(box)
            if not box.started:
                self._sandboxes.set_racing(box, False)
            box.started = True
            self._pods.note_container(pod.uid)
            call.status = "success" if box.attachments else "noop"
            return _adjustment(box)

    async def _run(self, sandbox: Sandbox) -> bool:
        box = self._sandboxes.add(Box(sandbox, accepted=False))
        try:
            if needs := await self._pods.needs(sandbox.pod):
                self._sandboxes.set_racing(box, True)
                with self._gate.closed():
                    trouble = await self._wait(box, self._refused.pop(sandbox.pod.uid, ""))
                if trouble and trouble.code != Code.PENDING:
                    raise trouble
        except Refused as refusal:
            self._sandboxes.drop(box)
            if not self._pods.has_ended(sandbox.pod.uid):
                self._refused[sandbox.pod.uid] = refusal.code
                self._attacher.tell(box, refusal)
            raise
        box.accepted = True
        return bool(needs)

    async def _hold_container(self, box: Box) -> None:
        if trouble := await self._wait(box, box.trouble.code if box.trouble else ""):
            message = f"the pod's network devices are not attached yet: {trouble.message}"
            raise Refused(trouble.code, message)

    async def _wait(self, box: Box, last_code: str) -> Refused | None:
        """Every pod on the node waits too, so trouble that was met before is not waited out."""
        box.attempted.clear()
        self._attacher.start(box, was_silent=last_code == Code.UNREACHABLE)
        pending = None  # Once netagent has said that it is at work, a lost answer is no news.
        while await wait_until_set(box.attempted, context.remaining_s()):
            box.attempted.clear()
            if (trouble := box.trouble) is None:
                return None
            if trouble.code == Code.PENDING:
                pending = trouble
            elif trouble.code == Code.UNREACHABLE and pending:
                continue
            elif trouble.code == last_code or not is_passing(trouble):
                return trouble
            else:
                pending = None
        return (
            pending
            or box.trouble
            or Refused(Code.UNREACHABLE, "nicbus's netagent is not answering")
        )

    def _end(self, sandbox: Sandbox, *, stop: bool) -> bool:
        box, known = self._sandboxes.find(sandbox), self._pods.known(sandbox.pod.uid)
        had_devices = bool(box and box.attachments)
        if box:
            self._sandboxes.drop(box)
        ours = had_devices or bool(known and known.to_attach())
        # Even for a sandbox that was refused: netagent may have gone on with the attach.
        if ours and (stop or box):
            self._attacher.detach(sandbox, had_devices=had_devices)
        return ours

    def _needs_changed(self, pod: Ref) -> None:
        ended, box = self._pods.has_ended(pod.uid), self._sandboxes.of_pod(pod.uid)
        if ended:
            self._refused.pop(pod.uid, None)
        # Its sandbox came before the news of its claims, or the runtime has not told of its end.
        if box and box.accepted and (box.attachments if ended else not box.task):
            self._reconcile()
