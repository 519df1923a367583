"""A service's start: its flags, logs and event loop, and its exit status."""

import logging
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

import uvloop

from nicbus import __version__
from nicbus.base.errors import Fatal
from nicbus.service import log as logs
from nicbus.service import memory
from nicbus.service.service import Service
from nicbus.service.stopping import limit_exit
from nicbus.settings import flags
from nicbus.settings.model import Settings

log = logging.getLogger(__name__)


def run_service(
    name: str, argv: Sequence[str], serve: Callable[[Service], Coroutine[Any, Any, None]]
) -> int:
    """A service's `main`. `serve` builds its parts and ends by awaiting `Service.run`."""

    async def start(settings: Settings) -> None:
        log.info("nicbus %s is starting on node %s", __version__, settings.node_name)
        service = Service(name, settings)
        service.on_exit = limit_exit
        await serve(service)

    return run_program(name, argv, start)


def run_program(
    name: str, argv: Sequence[str], start: Callable[[Settings], Coroutine[Any, Any, None]]
) -> int:
    """The `main` of a program that may have no node and no bus."""
    settings = flags.parse(name, argv)
    logs.configure(name, settings.v, settings.log_format)
    memory.use_one_heap()
    status = 0
    try:
        uvloop.run(start(settings))
    except* Fatal as group:
        status = 1
        for error in group.exceptions:
            log.error("%s", error)
    except* Exception:
        status = 1
        log.exception("stopped by a fault")
    return status
