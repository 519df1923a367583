"""Waits for files to come or go, without waking while their folders stay as they are."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from asyncinotify import Inotify, Mask

from nicbus.base.tasks import until_next_s

log = logging.getLogger(__name__)

_NAMES = Mask.CREATE | Mask.DELETE | Mask.MOVE | Mask.DELETE_SELF | Mask.MOVE_SELF
_UNPROMPTED_S = 60.0  # No event tells of a mount over a folder, or of a move of one further up.


async def wait_until(condition: Callable[[], bool], paths: Sequence[Path], look_s: float) -> None:
    """Wait for a condition on which of the paths exist. It is seen within `look_s`."""
    try:
        with Inotify() as inotify:
            while True:
                for path in paths:
                    inotify.add_watch(_nearest_folder(path), _NAMES)
                if condition():
                    return
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(until_next_s(_UNPROMPTED_S)):
                        await inotify.get()
                    # A file that is being replaced is missing for a moment.
                    await asyncio.sleep(until_next_s(look_s))
    except OSError as error:  # As when the node's inotify instances are used up.
        log.info("can't watch %s, and so looks every %g s: %s", paths[0], look_s, error)
    while not condition():  # noqa: ASYNC110
        await asyncio.sleep(until_next_s(look_s))


def _nearest_folder(path: Path) -> Path:
    return next((folder for folder in path.absolute().parents if folder.is_dir()), Path("/"))
