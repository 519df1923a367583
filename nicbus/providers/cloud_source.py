"""Keeps a cloud's metadata fresh, and knows which devices it has been read for."""

import asyncio
import time
from collections.abc import Set
from typing import TYPE_CHECKING, NoReturn

from nicbus.base.attributes import Attribute
from nicbus.base.tasks import wait_until_set
from nicbus.config.faults import Fault
from nicbus.config.model import Config
from nicbus.providers.answers import Identity, ProviderError, admit
from nicbus.providers.cloud import Cloud
from nicbus.providers.notifications import Notifier, Retry
from nicbus.providers.source import Source

if TYPE_CHECKING:
    from nicbus.providers.child_profiles import Child

REFRESH_S = 300.0
# Metadata services throttle, and each pod's veth is a link that appears.
MIN_GAP_S = 1.0
# The kernel can see a hot-plugged NIC before the metadata lists it.
LISTING_LAG_S = 10.0
ETHERNET_MAC_LENGTH = len("02:00:00:00:00:01")


class CloudSource(Source):
    def __init__(self, cloud: Cloud, notifier: Notifier) -> None:
        self.name, self.cloud = cloud.name, cloud
        self._cloud, self._notifier = cloud, notifier
        self._fetched_at: float | None = None
        self._devices: set[Identity] = set()
        # New devices. A fetch that begins after a device's time settles it, listed or not.
        self._new: dict[Identity, float] = {}
        self._attributes: dict[Identity, dict[str, Attribute]] = {}
        self._wanted = asyncio.Event()

    def set_devices(self, devices: Set[Identity]) -> None:
        settled = {gone.hardware for gone in self._devices - devices if gone not in self._new}
        for device in self._devices - devices:
            self._new.pop(device, None)
            self._attributes.pop(device, None)
        now, is_first = time.monotonic(), not self._devices
        if not (is_first and self._fetched_at and now - self._fetched_at < MIN_GAP_S):
            for device in devices - self._devices:
                if device.hardware in settled or not self._cloud.may_describe(device):
                    continue
                is_nic = device.pci_address and len(device.mac) == ETHERNET_MAC_LENGTH
                self._expect(device, now + (LISTING_LAG_S if is_nic and not is_first else 0))
        self._devices = set(devices)

    def _expect(self, device: Identity, settled_at: float) -> None:
        self._new[device] = settled_at
        self._wanted.set()

    def _knows(self, device: Identity) -> bool:
        if self._fetched_at is None:
            return False
        return self._cloud.covers(device) or (device in self._devices and device not in self._new)

    def attributes_for(self, device: Identity) -> dict[str, Attribute] | None:
        if not self._cloud.may_describe(device):
            return {}
        if not self._knows(device):
            return None
        if device not in self._attributes:
            faults: list[Fault] = []
            given = {name: v for name, v in self._cloud.attributes(device).items() if v != ""}
            self._attributes[device] = admit(given, faults)
            for fault in faults:
                if (subject := (self.name, fault.field)) not in self._notifier.faults:
                    self._notifier.left_out(subject, f"provider {self.name}", [fault])
        return self._attributes[device]

    async def config_for(self, device: Identity) -> Config:
        if not self._cloud.gives_config:
            return Config()
        await self._wait_until_known(device)
        return self._cloud.config(device)

    async def child_config(self, child: "Child") -> Config:
        await self._wait_until_known(child.parent)
        return self._cloud.child_config(child)

    async def _wait_until_known(self, device: Identity) -> None:
        if device not in self._devices:
            self._devices.add(device)
            self._expect(device, time.monotonic())
        while not self._knows(device):
            await self._notifier.next_change()

    async def run(self) -> NoReturn:
        while True:
            await self._fetch_until_it_works()
            await asyncio.sleep(MIN_GAP_S)
            if not self._new:
                await wait_until_set(self._wanted, REFRESH_S)

    async def _fetch_until_it_works(self) -> None:
        retry = Retry()
        while True:
            try:
                await self._fetch()
                return
            except ProviderError as error:
                if retry.failed(error):
                    self._notifier.fault("cloud", type(error), self._explain(error))
                await asyncio.sleep(retry.delay_s)

    def _explain(self, error: ProviderError) -> str:
        effect = (
            "its last answer stays in use"
            if self._fetched_at
            else "its devices are not offered until it answers, or --cloud-provider-hint is NONE"
        )
        return f"provider {self.name} at {self._cloud.http.address.shown}: {error}; {effect}"

    async def _fetch(self) -> None:
        self._wanted.clear()
        began_at = time.monotonic()
        faults: list[Fault] = []
        await self._cloud.fetch(faults)
        self._fetched_at = time.monotonic()
        self._new = {
            device: settled_at
            for device, settled_at in self._new.items()
            if began_at < settled_at and not self._cloud.covers(device)
        }
        self._recheck_attributes()
        self._notifier.mended("cloud")
        self._notifier.left_out("metadata", f"provider {self.name}", faults)
        self._notifier.changed()

    def _recheck_attributes(self) -> None:
        described, self._attributes = self._attributes, {}
        faults: list[Fault] = []
        for device in described:
            admit(self._cloud.attributes(device), faults)
        still_bad = {(self.name, fault.field) for fault in faults}
        for subject in list(self._notifier.faults):
            if isinstance(subject, tuple) and subject[0] == self.name and subject not in still_bad:
                self._notifier.mended(subject)
