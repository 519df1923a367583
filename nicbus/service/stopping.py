"""How a service stops: the signals, and the time that it has."""

import asyncio
import logging
import math
import os
import signal
import threading
import time

log = logging.getLogger(__name__)

# For the work under way, and then for the process to end.
# Together they fit the 15 s that `nicbus up` gives a service, and the pod's 30 s.
FINISH_S, EXIT_S = 10.0, 3.0
# A terminal and systemd signal every process, and `nicbus up` then passes the same signal on.
_SAME_SIGNAL_S = 1.0


class StopSignals:
    """The first signal asks a service to finish its work, and a second to exit at once."""

    def __init__(self) -> None:
        self.first, self.exit_now = asyncio.Event(), asyncio.Event()
        self._first_at = math.inf
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._receive)

    def _receive(self) -> None:
        self._first_at = min(self._first_at, now := time.monotonic())
        self.first.set()
        if now - self._first_at > _SAME_SIGNAL_S:
            log.info("stopping at once, on a second signal")
            self.exit_now.set()


def limit_exit() -> None:
    """End the process in EXIT_S. Python would wait for a thread that is stuck in the kernel."""

    def give_up() -> None:
        log.error("exiting with work unfinished: the next start completes or undoes it")
        os._exit(1)

    timer = threading.Timer(EXIT_S, give_up)
    timer.daemon = True
    timer.start()
