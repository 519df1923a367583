"""What tests import. The fixtures are listed in docs/contributing/lab.md."""

from nicbus_lab.api import ApiError
from nicbus_lab.driver import NICBUS, PARTS
from nicbus_lab.errors import CommandFailed, TimedOut
from nicbus_lab.image import IMAGE
from nicbus_lab.wait import wait_for
from nicbus_lab.workloads import device_class, opaque, request
from tests.support.driver import Driver

__all__ = [
    "IMAGE",
    "NICBUS",
    "PARTS",
    "ApiError",
    "CommandFailed",
    "Driver",
    "TimedOut",
    "device_class",
    "opaque",
    "request",
    "wait_for",
]
