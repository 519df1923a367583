"""Tells netagent the classes' pools and gateways as they change, for its guard against forgery.

A pool may be widened under running pods, which must not then pose as its new addresses. The
classes are watched only while the node holds an address.
"""

import asyncio
import logging
from typing import NoReturn

from nicbus.base.backoff import Backoff
from nicbus.bus import claim_subjects
from nicbus.bus.claim_messages import ClassPools, PoolReport
from nicbus.bus.client import Bus
from nicbus.bus.messages import Refused
from nicbus.config.sections.gateways import gateways_of
from nicbus.config.sections.whole_ranges import whole_ranges_of
from nicbus.kube.client import Api
from nicbus.kube.device_classes import DeviceClass
from nicbus.kube.paths import DEVICE_CLASSES
from nicbus.kube.watch import Watch
from nicbus.networks.classes import config_of
from nicbus_plugin.lifecycle.timing import REQUEST_S

log = logging.getLogger(__name__)

_PAUSES = Backoff(0.5, 15.0)


def _if_configured(device_class: DeviceClass) -> DeviceClass | None:
    return device_class if any(entry.own_parameters for entry in device_class.spec.config) else None


def _pools_of(device_class: DeviceClass) -> ClassPools:
    config = config_of(device_class.spec.config)
    ranges, gateways = tuple(whole_ranges_of(config)), gateways_of(config)
    return ClassPools(device_class.metadata.name, config.network or "", ranges, gateways)


async def keep_reporting(api: Api, bus: Bus) -> NoReturn:
    changed = asyncio.Event()
    watch = Watch(
        api, DEVICE_CLASSES, DeviceClass, on_change=lambda *_: changed.set(), trim=_if_configured
    )
    reported = None
    async with asyncio.TaskGroup() as group:
        group.create_task(watch.run(), name="classes")
        while True:
            await changed.wait()
            changed.clear()
            classes = sorted(watch.items.values(), key=lambda item: item.metadata.name)
            if (report := PoolReport(tuple(map(_pools_of, classes)))) != reported:
                await _deliver(bus, report)
                reported = report


async def _deliver(bus: Bus, report: PoolReport) -> None:
    """A newer report waits for this one, so that netagent takes them in order."""
    failures = 0
    while True:
        try:
            await bus.request(claim_subjects.REPORT_POOLS, report, REQUEST_S)
        except Refused as refusal:
            log.debug("can't tell netagent of the pools, and will try again: %s", refusal)
            failures += 1
            await asyncio.sleep(_PAUSES.pause_s(failures))
        else:
            return
