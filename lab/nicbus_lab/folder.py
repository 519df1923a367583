"""A running lab's folder. Its owner and each keeper hold it; the last to leave removes it."""

import fcntl
import os
from pathlib import Path


class Hold:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._fd = os.open(path, os.O_RDONLY)
        fcntl.flock(self._fd, fcntl.LOCK_SH)

    def release(self) -> None:
        fcntl.flock(self._fd, fcntl.LOCK_UN)
        os.close(self._fd)
        remove_if_unheld(self.path)


def remove_if_unheld(path: Path) -> bool:
    """Return whether the folder is gone."""
    import shutil  # slow to import, and a keeper must start fast

    try:
        fd = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return True
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        shutil.rmtree(path, ignore_errors=True)
    except BlockingIOError:
        return False
    finally:
        os.close(fd)
    return True
