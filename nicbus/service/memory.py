"""Hands freed memory back to the kernel. Left alone, glibc keeps what each burst of pods took."""

import asyncio
import ctypes
import gc
import time
from typing import NoReturn

_M_ARENA_MAX = -8
_FIRST_S, _EVERY_S = 2.0, 60.0
_BUSY_CPU_S = 0.1  # An idle service takes minutes to use this much.

_libc = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_libc, "malloc_trim")


def use_one_heap() -> None:
    """Call before any thread starts. Under the GIL a heap for each thread gains nothing."""
    if _IS_GLIBC:
        _libc.mallopt(_M_ARENA_MAX, 1)


async def keep_trimming() -> NoReturn:
    await asyncio.sleep(_FIRST_S)
    trimmed_at_cpu_s, was_busy = 0.0, True
    while True:
        is_busy = time.process_time() - trimmed_at_cpu_s >= _BUSY_CPU_S
        if is_busy or was_busy:  # Work may let go of its memory just after a trim.
            _trim()
            trimmed_at_cpu_s = time.process_time()
        was_busy = is_busy
        await asyncio.sleep(_EVERY_S)


def _trim() -> None:
    gc.collect()  # A closed TLS connection is a cycle that holds large buffers.
    if _IS_GLIBC:
        _libc.malloc_trim(0)
