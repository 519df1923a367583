"""Hands freed memory back to the kernel. Left alone, glibc keeps what each burst of pods took."""

import asyncio
import ctypes
import gc
from typing import NoReturn

_M_ARENA_MAX = -8
_FIRST_S, _EVERY_S = 2.0, 60.0

_libc = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_libc, "malloc_trim")


def use_one_heap() -> None:
    """Call before any thread starts. Under the GIL a heap for each thread gains nothing."""
    if _IS_GLIBC:
        _libc.mallopt(_M_ARENA_MAX, 1)


async def keep_trimming() -> NoReturn:
    await asyncio.sleep(_FIRST_S)
    while True:
        gc.collect()  # A closed TLS connection is a cycle that holds large buffers.
        if _IS_GLIBC:
            _libc.malloc_trim(0)
        await asyncio.sleep(_EVERY_S)
