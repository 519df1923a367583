"""Gives each PF that --sriov-vfs selects its number of VFs, once none of them is in use."""

import asyncio
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

from nicbus.base.reasons import Reason
from nicbus.base.tasks import wait_until_set
from nicbus.bus.messages import Device
from nicbus.service.service import Service
from nicbus.settings import vf_rules
from nicbus_netagent.claims.server import ClaimServer
from nicbus_netagent.discovery import Discovery, pci
from nicbus_netagent.discovery.names import of_function
from nicbus_netagent.kernel import links, sysfs
from nicbus_netagent.kernel.netns import Namespace

log = logging.getLogger(__name__)

_RETRY_S, _LEAST_GAP_S = 5.0, 1.0


class VfCounts:
    def __init__(self, service: Service, discovery: Discovery, server: ClaimServer) -> None:
        """Raises ValueError for a bad --sriov-vfs."""
        self._rules = vf_rules.parse(service.settings.sriov_vfs)
        self._sysfs, self._failures = service.settings.sysfs_root, service.failures
        self._discovery, self._server = discovery, server
        self._node_name = service.settings.node_name
        # Only the publisher can read them. Until it has, a later rule might win by mistake.
        self._labels: Mapping[str, str] | None = None
        if not vf_rules.reads_labels(service.settings.sriov_vfs):
            self._labels = {}
        self._faults: dict[str, str] = {}  # By the PF's device name.
        self.devices_changed, self._applying = asyncio.Event(), asyncio.Lock()

    async def follow_labels(self, labels: Mapping[str, str] | None) -> None:
        """Take in the node's labels, before a PF that is to have VFs is offered whole."""
        if labels is not None and labels != self._labels:
            self._labels = labels
            self.devices_changed.set()  # In case this request runs out of time.
            await asyncio.shield(self.apply())

    async def run(self) -> NoReturn:
        if not self._rules:
            await asyncio.Future()
        while True:
            changed = self.devices_changed
            await (wait_until_set(changed, _RETRY_S) if self._faults else changed.wait())
            await asyncio.sleep(_LEAST_GAP_S)
            self.devices_changed.clear()
            await self.apply()

    async def apply(self) -> None:
        async with self._applying:
            await self._apply()

    async def _apply(self) -> None:
        earlier, self._faults = self._faults, {}
        if not self._rules or self._labels is None:
            return
        node = self._node_name, self._labels
        for pf in self._discovery.on_host():
            if not pf.attributes.get("dra.net/sriov") or not pf.pci_address:
                continue
            counts = (rule.vfs for rule in self._rules if rule.selects(pf.attributes, *node))
            wanted = next(counts, None)
            if wanted is not None and (why := await self._change(pf, wanted)):
                message = f"--sriov-vfs asks for {wanted} VFs on {pf.if_name}, but {why}"
                self._faults[pf.name] = message
                if earlier.get(pf.name) != message:
                    self._failures.on_node(Reason.VFS_NOT_CHANGED, message)

    async def _change(self, pf: Device, wanted: int) -> str:
        """Give the PF this many VFs. Returns why that can't be done now, or else nothing."""
        folder = pci.folder(self._sysfs, pf.pci_address)
        if (present := sysfs.number(f"{folder}/sriov_numvfs")) == wanted:
            return ""
        if wanted > (most := sysfs.number(f"{folder}/sriov_totalvfs")):
            return f"it can have {most}: ask for fewer, or raise that in the NIC's firmware"
        names = [pf.name, *(_vf_name(folder, index) for index in range(present))]
        async with self._server.without_new_claims(names):
            devices = await self._discovery.lookup_all(names)
            for name, device in zip(names, devices, strict=True):
                if use := self._use(name, device, is_pf=name == pf.name):
                    return f"device {name} {use}. The count changes once no VF is in use"
            try:
                await asyncio.to_thread(_write, Path(folder), pf, present, wanted)
            except OSError as error:
                return f"its driver refused: {error.strerror}. See the kernel's log"
            await self._discovery.lookup_all([pf.name])
        log.info("%s has %d VFs now", pf.if_name, wanted)
        return ""

    def _use(self, name: str, device: Device | None, *, is_pf: bool) -> str:
        for record, _ in self._server.store.users_of(name):
            if not (is_pf and device and device.use == "share"):
                return f"is held by claim {record.claim}"
        if is_pf or device is None or not device.driver:
            return ""
        if not device.if_name:
            # Whose it is can't be known: another plugin's pod, or a program of the node's.
            is_idle = device.use == "move" and device.rdma_device
            return "" if is_idle else f"is in another namespace, or given to {device.driver}"
        if device.use == "none":
            return f"is the node's: {device.why_not}"
        has_address = device.attributes.keys() & {"dra.net/ipv4", "dra.net/ipv6"}
        return "has an address on the node" if has_address else ""


def _vf_name(pf_folder: str, vf_index: int) -> str:
    return of_function(Path(sysfs.target(f"{pf_folder}/virtfn{vf_index}")).name)


def _write(folder: Path, pf: Device, present: int, wanted: int) -> None:
    if present and wanted:
        (folder / "sriov_numvfs").write_text("0")  # The kernel changes a count only to or from 0.
    if wanted:
        with Namespace() as host:  # A VF has no carrier while its PF is down.
            links.set_up(host.route, pf.if_index, True)
    (folder / "sriov_numvfs").write_text(str(wanted))
