"""What the service hears from its providers: that something changed, and each fault once."""

import asyncio
from collections.abc import Callable, Hashable, Sequence

from nicbus.base.backoff import Backoff
from nicbus.config.faults import Fault
from nicbus.providers.answers import BadAnswer, ProviderError

FIRST_RETRY_S = 0.25
LAST_RETRY_S = 10.0
# A server that starts a moment after nicbus is not worth an Event.
QUIET_FAILURES = 2
# One mistake in a webhook can spoil the answers for thousands of devices.
MAX_REPORTED = 10
MAX_LISTED = 5


class Notifier:
    """Keeps the providers' present faults, by subject, and calls the service back."""

    def __init__(self, on_change: Callable[[], None], on_fault: Callable[[str], None]) -> None:
        self._on_change, self._on_fault = on_change, on_fault
        self._next = asyncio.Event()
        self.faults: dict[Hashable, str] = {}
        self._reported: dict[Hashable, set[object]] = {}

    def changed(self) -> None:
        self._next.set()
        self._next = asyncio.Event()
        self._on_change()

    async def next_change(self) -> None:
        await self._next.wait()

    def fault(self, subject: Hashable, kind: object, text: str) -> None:
        """Record a fault. Each `kind` is reported once, until the subject is mended.

        A subject that is a string stands for a whole provider, and is reported however many other
        subjects have faults.
        """
        reported = self._reported.setdefault(subject, set())
        if kind not in reported and len(reported) < MAX_REPORTED:
            reported.add(kind)
            if isinstance(subject, str) or len(self._reported) <= MAX_REPORTED:
                self._on_fault(text)
        if self.faults.get(subject) != text:
            self.faults[subject] = text
            self.changed()

    def all_mended(self) -> None:
        self.faults.clear()
        self._reported.clear()

    def mended(self, subject: Hashable) -> None:
        self._reported.pop(subject, None)
        if self.faults.pop(subject, None):
            self.changed()

    def left_out(self, subject: Hashable, who: str, faults: Sequence[Fault]) -> None:
        """Report the fields that were left out of an answer, or that there are none now."""
        if not faults:
            self.mended(subject)
            return
        more = f"; and {len(faults) - MAX_LISTED} more" if len(faults) > MAX_LISTED else ""
        listed = "; ".join(map(str, faults[:MAX_LISTED]))
        kind = tuple(fault.field for fault in faults)
        self.fault(subject, kind, f"{who} gave values that nicbus leaves out: {listed}{more}")


class Retry:
    """The failures in a row of one thing that is asked again and again."""

    def __init__(self) -> None:
        self.failures = 0

    def failed(self, error: ProviderError) -> bool:
        """Count a failure, and say whether it is time to report it."""
        self.failures += 1
        return isinstance(error, BadAnswer) or self.failures > QUIET_FAILURES

    @property
    def delay_s(self) -> float:
        return Backoff(FIRST_RETRY_S, LAST_RETRY_S).pause_s(self.failures)
