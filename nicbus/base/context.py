"""What a piece of work is about and when its caller stops waiting.

It follows the work through tasks, worker threads and the bus, and shows in every log line.
"""

import contextlib
import contextvars
import math
import os
import time
from collections.abc import Iterator
from typing import NamedTuple


class Context(NamedTuple):
    request_id: str = ""
    pod: str = ""
    claim: str = ""
    device: str = ""
    deadline: float = math.inf  # On the monotonic clock.


_current = contextvars.ContextVar("context", default=Context())  # noqa: B039 (it is immutable)


def current() -> Context:
    return _current.get()


def new_id() -> str:
    return os.urandom(6).hex()


def id_for_sandbox(sandbox_id: str) -> str:
    """All the work for one sandbox has one request id: the sandbox's, as `crictl` shortens it."""
    return sandbox_id[:13]


def remaining_s() -> float:
    return current().deadline - time.monotonic()


@contextlib.contextmanager
def _use(context: Context) -> Iterator[None]:
    token = _current.set(context)
    try:
        yield
    finally:
        _current.reset(token)


def about(
    *, pod: object = None, claim: object = None, device: object = None
) -> contextlib.AbstractContextManager[None]:
    now = current()
    return _use(
        now._replace(
            pod=str(pod or now.pod), claim=str(claim or now.claim), device=str(device or now.device)
        )
    )


def request(
    timeout_s: float = math.inf, request_id: str = ""
) -> contextlib.AbstractContextManager[None]:
    """Begin the work for one caller."""
    return _use(Context(request_id or new_id(), deadline=time.monotonic() + timeout_s))


def within(timeout_s: float) -> contextlib.AbstractContextManager[None]:
    """Give work that outlives its caller a deadline of its own, under the same request id."""
    return _use(current()._replace(deadline=time.monotonic() + timeout_s))
