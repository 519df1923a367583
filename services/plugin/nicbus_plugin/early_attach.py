"""The early attach's cue: a sandbox that CNI has set up, well before NRI announces it.

containerd and CRI-O both keep each CNI result in a file, through libcni. The decision to attach is
in `lifecycle.fast_paths.early_attach`.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import msgspec
from asyncinotify import Inotify, Mask

from nicbus.bus.messages import Ref, Sandbox
from nicbus.kube.objects import Fields
from nicbus_plugin.containers.variables import FindPod
from nicbus_plugin.effects.driver import Driver
from nicbus_plugin.lifecycle import inputs
from nicbus_plugin.nri.hooks import start_context

log = logging.getLogger(__name__)

_POD_LINK = "eth0"
_RETRY_S = 60.0


class _Interface(Fields, kw_only=True):
    name: str = ""
    sandbox: str = ""


class _Result(Fields, kw_only=True):
    interfaces: tuple[_Interface, ...] = ()


class _CachedResult(Fields, kw_only=True):
    container_id: str
    cni_args: tuple[tuple[str, str], ...]
    netns: str = ""  # From libcni 1.2.
    result: _Result = msgspec.field(default_factory=_Result)


def sandbox_of(content: bytes) -> Sandbox | None:
    """None for a file that does not name both a pod and a namespace."""
    try:
        cached = msgspec.json.decode(content, type=_CachedResult)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    args = dict(cached.cni_args)
    pod = [args.get(f"K8S_POD_{field}", "") for field in ("NAMESPACE", "NAME", "UID")]
    paths = (link.sandbox for link in cached.result.interfaces if link.name == _POD_LINK)
    netns = cached.netns or next(filter(None, paths), "")
    return Sandbox(cached.container_id, Ref(*pod), netns) if netns and all(pod) else None


def announce(driver: Driver, find_pod: FindPod, sandbox: Sandbox) -> None:
    """Tell the lifecycle, unless the runtime has more to do to this pod's network after CNI."""
    if (pod := find_pod(sandbox.pod.uid)) and pod.has_plain_sandbox:
        with start_context(sandbox):
            driver.post(inputs.SandboxNetworked(sandbox))


async def watch(folder: Path, on_sandbox: Callable[[Sandbox], None]) -> NoReturn:
    last_error = ""
    while True:
        try:
            await _watch_until_removed(folder, on_sandbox)
        except OSError as error:
            if str(error) != last_error:
                last_error = str(error)
                log.warning(
                    "can't watch --cni-results-dir %s, so each attach waits for RunPodSandbox: %s",
                    folder,
                    error,
                )
            await asyncio.sleep(_RETRY_S)


async def _watch_until_removed(folder: Path, on_sandbox: Callable[[Sandbox], None]) -> None:
    with contextlib.suppress(FileExistsError):  # If it is not a folder, add_watch says so.
        folder.mkdir(mode=0o700, parents=True)
    with Inotify() as inotify:
        inotify.add_watch(folder, Mask.CLOSE_WRITE | Mask.ONLYDIR)
        async for event in inotify:
            if Mask.IGNORED in event.mask:
                return
            if event.path and event.path.name.endswith(f"-{_POD_LINK}"):
                try:
                    content = event.path.read_bytes()
                except OSError:
                    continue  # As when the sandbox has been torn down since.
                if sandbox := sandbox_of(content):
                    on_sandbox(sandbox)
