"""Keeps a shared or claimed link the same device when the link is renamed.

The scheduler counts allocations by the device's name, and netagent hears of an allocation only when
its pod is prepared. So a shared link keeps its device name, and stays shared, for as long as the
link exists. Any other link keeps its device name while a claim has it. Nothing here does I/O.
"""

from collections.abc import Collection, Mapping

import msgspec
from msgspec.structs import replace

from nicbus.bus.messages import Device
from nicbus_netagent.discovery import names
from nicbus_netagent.kernel import links
from nicbus_netagent.kernel.links import Link

_GONE = 0  # No link has this index.


class SharedLink(msgspec.Struct, frozen=True):
    """This is journalled. It holds for one boot, as indexes do."""

    device: str
    index: int
    kind: str
    link_name: str
    selected_as: str  # The link's name when --share first selected it.


class KeptNames:
    def __init__(self, saved: Collection[SharedLink] = ()) -> None:
        self._shared = {shared.index: shared for shared in saved if shared.index}
        self._shared_indexes = {shared.device: index for index, shared in self._shared.items()}
        # Deleted under their claims, by device name. A link that is made in its place takes over.
        self._gone = {shared.device: shared for shared in saved if not shared.index}
        self._claimed: Mapping[str, Device] = {}
        self._claimed_by_index: dict[int, Device] = {}

    @property
    def saved(self) -> tuple[SharedLink, ...]:
        """What a later netagent must be given. Any thread may read it."""
        return (*self._shared.copy().values(), *self._gone.copy().values())

    def set_claimed(self, claimed: Mapping[str, Device]) -> None:
        """Take in the devices that claims have, by name, as the claims recorded them."""
        if claimed != self._claimed:
            self._claimed = claimed
            self._claimed_by_index = {device.if_index: device for device in claimed.values()}
            self._gone = {name: gone for name, gone in self._gone.items() if name in claimed}

    def name_of(self, link: Link) -> str:
        """The device name that the link keeps. Empty if it is to be named as any other link."""
        if shared := self._find_shared(link):
            # A name by index only stands in until the link's own name is free.
            is_stopgap = shared.device == names.of_index(link.index)
            return "" if is_stopgap and shared.device not in self._claimed else shared.device
        claimed = self._find_claimed(link)
        return claimed.name if claimed else ""

    def index_of(self, device_name: str) -> int:
        """The index of the link that may be keeping this device name, or 0."""
        claimed = self._claimed.get(device_name)
        return self._shared_indexes.get(device_name) or (claimed.if_index if claimed else _GONE)

    def selected_as(self, link: Link) -> str:
        """The name under which --share selected the link, if it did."""
        if shared := self._find_shared(link):
            return shared.selected_as
        claimed = self._find_claimed(link)
        return claimed.if_name if claimed and claimed.use == "share" else ""

    def unshared_as(self, link: Link) -> str:
        """The link's name when a claim took it as a link that is not shared, if one did."""
        claimed = self._find_claimed(link)
        return claimed.if_name if claimed and claimed.use != "share" else ""

    def note(self, link: Link, device_name: str, selected_as: str) -> None:
        """Record how a link was just described. `selected_as` is empty if it is not shared."""
        if earlier := self._shared.get(link.index):
            self._shared_indexes.pop(earlier.device, None)
        if not selected_as:
            self._shared.pop(link.index, None)
            return
        self._shared[link.index] = SharedLink(
            device_name, link.index, link.kind, link.name, selected_as
        )
        self._shared_indexes[device_name] = link.index
        self._gone.pop(device_name, None)

    def link_gone(self, index: int) -> None:
        if shared := self._shared.pop(index, None):
            self._shared_indexes.pop(shared.device, None)
            if shared.device in self._claimed:
                self._gone[shared.device] = replace(shared, index=_GONE)

    def _find_shared(self, link: Link) -> SharedLink | None:
        successors = (gone for gone in self._gone.values() if gone.link_name == link.name)
        shared = self._shared.get(link.index) or next(successors, None)
        return shared if shared and shared.kind == link.kind else None

    def _find_claimed(self, link: Link) -> Device | None:
        """The MAC must match too, as the index of a link that is in a pod is free for another."""
        claimed = self._claimed_by_index.get(link.index)
        if claimed is None or not link.mac or claimed.mac != link.mac:
            return None
        # A link that is back under a spare name leaves its own name to the link that took it.
        return None if links.is_spare_name(link.name, claimed.if_name) else claimed
