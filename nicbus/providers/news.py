"""What the service hears from its providers: that something changed, and each fault once."""

import asyncio
from collections.abc import Callable, Hashable, Sequence

from nicbus.config.faults import Fault
from nicbus.providers.answers import BadAnswer, ProviderError

FIRST_RETRY_S = 0.25
LAST_RETRY_S = 10.0
# A server that starts a moment after nicbus is not worth an Event.
QUIET_FAILURES = 2
# One mistake in a webhook can spoil the answers for thousands of devices.
MAX_REPORTED = 10
MAX_LISTED = 5


class News:
    def __init__(self, on_change: Callable[[], None], on_fault: Callable[[str], None]) -> None:
        self._on_change, self._on_fault = on_change, on_fault
        self._next = asyncio.Event()
        self.faults: dict[Hashable, str] = {}

    def changed(self) -> None:
        self._next.set()
        self._next = asyncio.Event()
        self._on_change()

    async def next_change(self) -> None:
        await self._next.wait()

    def fault(self, subject: Hashable, text: str) -> None:
        """A subject is reported again only after it has been well, however the words change."""
        is_new = subject not in self.faults
        self.faults[subject] = text
        if is_new:
            if len(self.faults) <= MAX_REPORTED:
                self._on_fault(text)
            self.changed()

    def mended(self, subject: Hashable) -> None:
        if self.faults.pop(subject, None):
            self.changed()

    def fields(self, subject: Hashable, who: str, faults: Sequence[Fault]) -> None:
        """Report the fields that were left out of an answer, or that there are none now."""
        if not faults:
            self.mended(subject)
            return
        more = f"; and {len(faults) - MAX_LISTED} more" if len(faults) > MAX_LISTED else ""
        listed = "; ".join(map(str, faults[:MAX_LISTED]))
        self.fault(subject, f"{who} gave values that nicbus leaves out: {listed}{more}")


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
        return min(FIRST_RETRY_S * 2.0 ** min(self.failures - 1, 16), LAST_RETRY_S)
