"""A failed request, and how long to wait before the next."""

import random
from collections.abc import Awaitable
from typing import TypeVar

import msgspec

from nicbus.base import backoff

T = TypeVar("T")

MAX_MESSAGE_CHARS = 1000
REQUEST_LIFE_S = 60.0  # The API server's own limit for a request.


class ApiError(Exception):
    """`status` is the HTTP status, or 0 if no usable answer came. The text is fit for an Event."""

    def __init__(
        self, status: int, message: str, *, reason: str = "", retry_after_s: float = 0.0
    ) -> None:
        super().__init__(message)
        self.status, self.message = status, message
        self.reason = reason  # The Status object's: AlreadyExists, Conflict, Invalid...
        self.retry_after_s = retry_after_s

    @property
    def transient(self) -> bool:
        """The server is away or busy, so the same request may work later."""
        return self.status in (0, 401, 408, 429) or self.status >= 500

    @property
    def may_take_effect(self) -> bool:
        """The server may still carry the request out, within REQUEST_LIFE_S."""
        return not self.status or self.status >= 500


class _Status(msgspec.Struct):
    code: int = 0
    reason: str = ""
    message: str = ""


def refusal(status: int, body: bytes, retry_after: str = "") -> ApiError:
    """The error for an answer or, with status 0, for a watch's ERROR event."""
    try:
        answer = msgspec.json.decode(body, type=_Status)
    except (msgspec.DecodeError, UnicodeError):
        # A 429's plain text, or a Status in protobuf, whose strings are the readable part.
        text = body[: 4 * MAX_MESSAGE_CHARS].decode(errors="ignore")
        answer = _Status(
            message=" ".join("".join(c if c.isprintable() else " " for c in text).split())
        )
    status = status or answer.code
    cause = answer.message[:MAX_MESSAGE_CHARS] or "no cause given"
    return ApiError(
        status,
        f"the API server answered {status}: {cause}",
        reason=answer.reason,
        retry_after_s=min(int(retry_after[:4]), 60) if retry_after.isdecimal() else 0,
    )


class Backoff:
    """Pauses between tries, spread out so that a cluster's nodes don't come back in step.

    A server that is away is tried often: that costs it nothing, and pods wait for its return.
    A server that refuses is spared, but only after a while, as it also refuses while it starts.
    """

    FIRST_S = 0.1
    AWAY_S = 1.5
    REFUSING_S = 30.0
    _DOUBLINGS = 3  # After these the pause grows by a fifth.
    _AWAY_FAILURES = 7  # The next pause is the first to reach AWAY_S.

    def __init__(self) -> None:
        self._failures = 0

    def reset(self) -> None:
        self._failures = 0

    def next_s(self, error: ApiError) -> float:
        limit_s = self.REFUSING_S if error.status else self.AWAY_S
        quick = backoff.Backoff(self.FIRST_S, limit_s)
        slow = backoff.Backoff(quick.pause_s(self._DOUBLINGS + 1), limit_s, 1.2)
        self._failures += 1
        late = self._failures - self._DOUBLINGS
        pause_s = slow.pause_s(late) if late > 0 else quick.pause_s(self._failures)
        if pause_s == limit_s and not error.status:
            # However long it was away, its refusals as it starts are tried again soon.
            self._failures = min(self._failures, self._AWAY_FAILURES)
        return error.retry_after_s + pause_s * random.uniform(0.5, 1)


async def unless_gone(getting: Awaitable[T]) -> T | None:
    """The request's result, or None for a 404."""
    try:
        return await getting
    except ApiError as error:
        if error.status == 404:
            return None
        raise
