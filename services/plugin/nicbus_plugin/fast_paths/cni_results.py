"""Hears of a sandbox as soon as CNI has set it up, which is well before NRI tells of it.

containerd and CRI-O both keep each CNI result in a file, through libcni. Only speed depends on it.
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

log = logging.getLogger(__name__)

_POD_LINK = "eth0"
_AGAIN_S = 60.0


class _Interface(Fields, kw_only=True):
    name: str = ""
    sandbox: str = ""


class _Result(Fields, kw_only=True):
    interfaces: tuple[_Interface, ...] = ()


class _Cached(Fields, kw_only=True):
    container_id: str
    cni_args: tuple[tuple[str, str], ...]
    netns: str = ""  # From libcni 1.2.
    result: _Result = msgspec.field(default_factory=_Result)


def sandbox_of(content: bytes) -> Sandbox | None:
    """None for a file that does not name both a pod and a namespace."""
    try:
        cached = msgspec.json.decode(content, type=_Cached)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    args = dict(cached.cni_args)
    pod = [args.get(f"K8S_POD_{field}", "") for field in ("NAMESPACE", "NAME", "UID")]
    paths = (one.sandbox for one in cached.result.interfaces if one.name == _POD_LINK)
    netns = cached.netns or next(filter(None, paths), "")
    return Sandbox(cached.container_id, Ref(*pod), netns) if netns and all(pod) else None


async def watch(folder: Path, on_sandbox: Callable[[Sandbox], None]) -> NoReturn:
    last_error = ""
    while True:
        try:
            await _until_removed(folder, on_sandbox)
        except OSError as error:
            if last_error != (last_error := str(error)):
                log.warning(
                    "can't watch --cni-results-dir %s, so each attach waits for RunPodSandbox: %s",
                    folder,
                    error,
                )
            await asyncio.sleep(_AGAIN_S)


async def _until_removed(folder: Path, on_sandbox: Callable[[Sandbox], None]) -> None:
    with contextlib.suppress(FileExistsError):  # The watch says so, if it is no folder.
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
