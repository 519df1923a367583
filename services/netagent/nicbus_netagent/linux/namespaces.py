"""Finding, pinning and opening pods' network namespaces."""

import asyncio
import contextlib
import errno
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from nicbus_netagent.claims.seams import PodNetns
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.linux import pins

Events = list[tuple[int, bytes]]  # Each with its kind.


class LinuxNamespaces:
    """Implements `claims.seams.Namespaces`, and opens namespaces for the other implementations."""

    def __init__(self, run_dir: Path) -> None:
        """Raises OSError."""
        self._pins = pins.Pins(run_dir)
        self.boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        self.host_netns_inode = pins.netns_inode("/proc/self/ns/net")

    def netns_inode(self, path: str) -> int:
        return pins.netns_inode(path)

    def pin(self, pod: PodNetns) -> None:
        with self.open(pod) as inside:
            self._pins.pin(pod.sandbox.id, inside)

    def unpin(self, sandbox_id: str) -> None:
        self._pins.unpin(sandbox_id)

    def keep_only_pins(self, sandbox_ids: Iterable[str]) -> None:
        self._pins.keep_only(sandbox_ids)

    def open(self, pod: PodNetns) -> Namespace:
        """Raises OSError."""
        if (inside := self._pins.open(*pod)) is None:
            raise OSError(errno.ENOENT, "the pod's network namespace has gone")
        return inside

    @contextlib.contextmanager
    def follow(
        self, pod: PodNetns, groups: int, on_events: Callable[[Events | None], None]
    ) -> Iterator[None]:
        """Pass on the pod's rtnetlink events, or None where some were lost. Raises OSError."""

        def read() -> None:
            try:
                events = listener.events()
            except OSError:
                events = None
            on_events(events)

        with self.open(pod) as inside:
            listener = inside.netlink(groups=groups)
        loop = asyncio.get_running_loop()
        with contextlib.closing(listener):
            loop.add_reader(listener.fileno(), read)
            try:
                yield
            finally:
                loop.remove_reader(listener.fileno())

    def open_if_any(
        self, pod: PodNetns | None
    ) -> contextlib.AbstractContextManager[Namespace | None]:
        return (pod and self._pins.open(*pod)) or contextlib.nullcontext()
