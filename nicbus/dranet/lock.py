"""Tells whether a DraNet is running on this node."""

import fcntl
import os

from nicbus.settings.model import Settings


def is_live(settings: Settings) -> bool:
    """Whether a DraNet is running: it holds an exclusive flock on its state file until it ends.

    The shared lock taken here lasts microseconds, and a DraNet that starts tries for a second.
    """
    try:
        file = os.open(settings.db_path, os.O_RDONLY | os.O_NONBLOCK | os.O_CLOEXEC)
    except OSError:
        return False
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(file)
    return False
