"""Turns the runtime's calls into the lifecycle's inputs, and its answers into NRI's."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from nicbus.base import context
from nicbus.bus.claim_messages import Attachment
from nicbus.bus.messages import Ref, Sandbox
from nicbus_plugin import call_metrics
from nicbus_plugin.containers import cdi, variables
from nicbus_plugin.effects.driver import Driver
from nicbus_plugin.lifecycle import inputs
from nicbus_plugin.pb import nri_pb2 as nri

_METHODS: dict[int, str] = {
    nri.RUN_POD_SANDBOX: "RunPodSandbox",
    nri.STOP_POD_SANDBOX: "StopPodSandbox",
    nri.REMOVE_POD_SANDBOX: "RemovePodSandbox",
}


def _sandbox(pod: nri.PodSandbox) -> Sandbox:
    netns = next((ns.path for ns in pod.linux.namespaces if ns.type == "network"), "")
    ref = Ref(namespace=pod.namespace, name=pod.name, uid=pod.uid)
    return Sandbox(id=pod.id, pod=ref, netns=netns)


@contextlib.contextmanager
def start_context(sandbox: Sandbox) -> Iterator[None]:
    """Give all the work on a sandbox's start one request id, in the logs and on the bus."""
    request_id = context.id_for_sandbox(sandbox.id)
    with context.request(context.remaining_s(), request_id), context.about(pod=sandbox.pod):
        yield


def _can_have_claims(pod: nri.PodSandbox) -> bool:
    """False for a sandbox with no pod, and for a static pod, which may be the API server itself."""
    return bool(pod.uid) and pod.annotations.get("kubernetes.io/config.source", "api") == "api"


def _container(container: nri.Container) -> inputs.ListedContainer:
    return inputs.ListedContainer(
        container.name,
        is_running=container.state == nri.CONTAINER_RUNNING,
        has_cdi_edits=cdi.MARK in container.env,
        device_paths=frozenset(device.path for device in container.linux.devices),
        has_exited=container.state == nri.CONTAINER_STOPPED,
    )


def listed_sandboxes(
    pods: Sequence[nri.PodSandbox], containers: Sequence[nri.Container]
) -> list[inputs.ListedSandbox]:
    by_sandbox: dict[str, list[inputs.ListedContainer]] = defaultdict(list)
    for container in containers:
        by_sandbox[container.pod_sandbox_id].append(_container(container))
    return [
        inputs.ListedSandbox(_sandbox(pod), pod.pid != 0, by_sandbox[pod.id])
        for pod in filter(_can_have_claims, pods)
    ]


def _adjustment(
    attachments: Sequence[Attachment], env: dict[str, str]
) -> nri.CreateContainerResponse:
    in_order = sorted(attachments, key=lambda attachment: attachment.claim.uid)
    devices = [device for attachment in in_order for device in attachment.devices]
    answer = nri.CreateContainerResponse()
    # The runtime fails a container that is given one path twice.
    for node in {node.path: node for device in devices for node in device.nodes}.values():
        mode = nri.OptionalFileMode(value=node.mode)
        answer.adjust.linux.devices.add(
            path=node.path, type="c", major=node.major, minor=node.minor, file_mode=mode
        )
    for name, value in (cdi.environment(devices) | env).items():
        answer.adjust.env.add(key=name, value=value)
    return answer


class Hooks:
    def __init__(
        self, driver: Driver, find_pod: variables.FindPod, identify_runtime: Callable[[], str]
    ) -> None:
        self._driver, self._find_pod, self._identify_runtime = driver, find_pod, identify_runtime

    def synchronize(
        self, pods: Sequence[nri.PodSandbox], containers: Sequence[nri.Container]
    ) -> None:
        listed = listed_sandboxes(pods, containers)
        self._driver.post(inputs.Synchronize(listed, self._identify_runtime()))

    async def sandbox_event(self, event: int, pod: nri.PodSandbox) -> None:
        sandbox = _sandbox(pod)
        with call_metrics.runtime_call(_METHODS[event]) as outcome, context.about(pod=sandbox.pod):
            if _can_have_claims(pod) and event == nri.RUN_POD_SANDBOX:
                with start_context(sandbox):
                    await self._driver.ask(lambda call: inputs.RunSandbox(sandbox, call))
            elif _can_have_claims(pod):
                self._driver.post(inputs.StopSandbox(sandbox, event == nri.REMOVE_POD_SANDBOX))
            record = self._driver.node.pods.get(pod.uid)
            outcome.status = "success" if record and record.to_attach else "noop"

    async def create_container(
        self, pod: nri.PodSandbox, container: nri.Container
    ) -> nri.CreateContainerResponse:
        sandbox, attachments = _sandbox(pod), ()
        is_marked = cdi.MARK in container.env
        unmarked_name = "" if is_marked else container.name
        with (
            call_metrics.runtime_call("CreateContainer") as outcome,
            context.about(pod=sandbox.pod),
        ):
            if _can_have_claims(pod):
                attachments = await self._driver.ask(
                    lambda call: inputs.CreateContainer(sandbox, call, unmarked_name)
                )
            outcome.status = "success" if attachments else "noop"
            env = variables.for_container(
                attachments,
                self._find_pod(pod.uid),
                container.name,
                {entry.partition("=")[0] for entry in container.env},
                is_marked=is_marked,
            )
            return _adjustment(attachments, env)
