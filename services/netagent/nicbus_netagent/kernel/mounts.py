"""The kernel's own file systems, mounted where no mount table shows them."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from nicbus_netagent.kernel.netns import Namespace, checked, libc

_FSOPEN, _FSCONFIG, _FSMOUNT = 430, 431, 432  # The same on every architecture.
_CLOEXEC, _CREATE = 1, 6


@contextlib.contextmanager
def private(ns: Namespace, kind: str, *, read_only: bool) -> Iterator[Path]:
    with contextlib.ExitStack() as stack:
        with ns.entered():
            checked(context := libc.syscall(_FSOPEN, kind.encode(), _CLOEXEC), "fsopen")
        stack.callback(os.close, context)
        checked(libc.syscall(_FSCONFIG, context, _CREATE, None, None, 0), "fsconfig")
        checked(mount := libc.syscall(_FSMOUNT, context, _CLOEXEC, int(read_only)), "fsmount")
        stack.callback(os.close, mount)
        yield Path(f"/proc/self/fd/{mount}")
