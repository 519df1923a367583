"""The inventory as others see it: the host's devices and the claimed ones, with health damped."""

import asyncio
from collections.abc import Callable

import msgspec

from nicbus.base.attributes import Attribute
from nicbus.base.cel import DEFAULT_FILTER
from nicbus.bus.messages import Device, Ref, Unhealthy
from nicbus.settings.model import Settings
from nicbus_netagent.discovery import attributes, health, names
from nicbus_netagent.discovery.describe import Reading
from nicbus_netagent.discovery.health import Damper
from nicbus_netagent.discovery.host import Changes
from nicbus_netagent.kernel import links

_BORROWED_MAC_TYPES = ("vlan", "ipvlan")  # These have their parent's MAC.


def _with_health(device: Device, state: Unhealthy | None) -> Device:
    return device if device.unhealthy == state else msgspec.structs.replace(device, unhealthy=state)


def _lasting(device: Device) -> Device:
    """The device without the values that take a moment to return after its link is set up."""
    kept = {
        name: value for name, value in device.attributes.items() if name not in attributes.SETTLING
    }
    return msgspec.structs.replace(device, attributes=kept, unhealthy=None, ipv6_gateway="")


def _marks(device: Device) -> list[tuple[object, int | str]]:
    """What identifies a link under another name."""
    kind = device.attributes.get(attributes.TYPE)
    marks = (device.if_index, "" if kind in _BORROWED_MAC_TYPES else device.mac)
    return [((kind, device.pci_address), mark) for mark in marks if mark]


def _is_spare_of(device: Device, name: str) -> bool:
    return links.is_spare_name(device.if_name, names.link_in(name))


class View:
    def __init__(
        self,
        settings: Settings,
        on_change: Callable[[], None],
        on_health: Callable[[str, Unhealthy | None], None],
    ) -> None:
        self._settings, self._on_change, self._on_health = settings, on_change, on_health
        self._damper = Damper(settings.health_recovery_time, self._show)
        self.on_host: dict[str, Reading] = {}
        self.claimed: dict[str, Device] = {}
        self.parents: dict[str, Device] = {}  # The devices on which claims have children.
        self._claimed_marks: dict[tuple[object, int | str], str] = {}
        self._strays: set[str] = set()  # Claimed devices that are on the host under another name.
        self._settling: dict[str, tuple[Device, asyncio.TimerHandle]] = {}  # Just released.
        self._unobserved: set[str] = set()  # Claimed, and not yet observed in a pod.
        self._reported: dict[str, Unhealthy] = {}  # The faults that on_health was last given.
        self._annotations: dict[str, dict[str, Attribute]] = {}
        self._failed_checks: dict[str, Unhealthy] = {}
        self._degraded: dict[str, Unhealthy] = {}
        self._overdue: dict[str, tuple[Ref, ...]] = {}
        self.times_held: dict[str, int] = {}
        self._shown: dict[str, Device] = {}
        self._sorted: tuple[Device, ...] | None = None
        self._is_live = False

    def devices(self) -> tuple[Device, ...]:
        if self._sorted is None:
            self._sorted = tuple(self._shown[name] for name in sorted(self._shown))
        return self._sorted

    def pod_links(self) -> list[Device]:
        """These are left out of `devices`, so that a pod's start or end is no news to anybody."""
        return [reading.device for reading in self.on_host.values() if reading.serves_pod]

    def in_use(self) -> dict[str, Device]:
        """The devices that claims have, whole or as parents."""
        return self.parents | self.claimed

    def is_set_down(self, name: str) -> bool:
        return name in self.on_host and self.on_host[name].is_down

    def renamed(self, name: str) -> Device | None:
        """A claimed link that came back under a spare name, still by its device's name."""
        for stray in (
            self.on_host[stray_name].device
            for stray_name in self._strays
            if stray_name in self.on_host
        ):
            if name in map(self._claimed_marks.get, _marks(stray)) and _is_spare_of(stray, name):
                return msgspec.structs.replace(stray, name=name)
        return None

    def go_live(self) -> None:
        """The first scan is complete. Until now a link could look free that the node needs."""
        self._is_live = True
        for name, reading in self.on_host.items():
            if name not in self.claimed:
                self._damper.report(name, self._fault_of(reading), patience_s=0)
            self._show(name)

    def close(self) -> None:
        self._damper.close()
        for name in list(self._settling):
            self._stop_settling(name)

    def apply(self, changes: Changes) -> None:
        before = {name: self.on_host.pop(name, None) for name in changes}
        self.on_host |= {name: reading for name, reading in changes.items() if reading}
        if not self._is_live:
            return
        for name, reading in changes.items():
            if name not in self.claimed:
                earlier = before[name]
                self._judge(
                    name, reading, is_new=not earlier or earlier.is_down or name in self._settling
                )
                self._show(name)
            elif self._is_on_host(name):
                self._unobserved.add(name)
        self._show_strays()

    def hold(self, device: Device) -> None:
        if earlier := self.claimed.get(device.name):
            self._unmark(earlier)
        self._stop_settling(device.name)
        self.claimed[device.name] = device
        self.times_held[device.name] = self.times_held.get(device.name, 0) + 1
        self._claimed_marks |= dict.fromkeys(_marks(device), device.name)
        if not earlier:
            self._unobserved.add(device.name)
            self._damper.report(device.name, None)
        self._show(device.name)

    def hold_parent(self, device: Device) -> None:
        self.parents[device.name] = device
        self._judge_if_down(device.name)

    def release(self, name: str) -> bool:
        """True for a device that was held whole, which stays as it was until its next reading."""
        if self.parents.pop(name, None):
            self._judge_if_down(name)
        if not (device := self.claimed.pop(name, None)):
            return False
        # Its marks stay too: a reading from before its return may still show it by another name.
        self._unobserved.discard(name)
        grace_s = self._settings.link_ready_timeout
        timer = asyncio.get_running_loop().call_later(grace_s, self._settled, name)
        self._settling[name] = device, timer
        return True

    def observe(self, name: str, fault: Unhealthy | None) -> None:
        if name not in self.claimed:
            return
        # A link is set up as it enters its pod, so at first it gets time to negotiate.
        self._report(
            name, fault, is_new=name in self._unobserved and bool(self.claimed[name].if_name)
        )
        if not self._is_on_host(name):
            self._unobserved.discard(name)

    def annotate(self, name: str, extra: dict[str, Attribute]) -> None:
        """Attributes of the device's cable, which are also those of its VFs."""
        self._annotations[name] = extra
        if not extra:
            del self._annotations[name]
        if_name = reading.device.if_name if (reading := self.on_host.get(name)) else None
        for annotated in [
            name,
            *(device.name for device in self._shown.values() if device.pf_name == if_name),
        ]:
            self._show(annotated)

    def annotations(self, device: Device) -> dict[str, Attribute]:
        if device.pf_name and self._annotations:
            for name, extra in self._annotations.items():
                if (reading := self.on_host.get(name)) and reading.device.if_name == device.pf_name:
                    return extra
        return self._annotations.get(device.name, {})

    def set_failed_check(self, name: str, fault: Unhealthy | None) -> None:
        if fault:
            self._failed_checks[name] = fault
        else:
            self._failed_checks.pop(name, None)
        self._show(name)

    def set_degraded(self, name: str, fault: Unhealthy | None) -> None:
        if fault:
            self._degraded[name] = fault
        else:
            self._degraded.pop(name, None)
        self._show(name)

    def set_overdue(self, name: str, pods: tuple[Ref, ...]) -> None:
        before = self._overdue.pop(name, ())
        if pods:
            self._overdue[name] = pods
        if pods != before:
            self._show(name)

    def offered(self) -> list[Device]:
        free = (
            reading.device for name, reading in self.on_host.items() if name not in self.claimed
        )
        return [
            device for device in free if device.name in self._shown and self._is_offered(device)
        ]

    def _is_on_host(self, name: str) -> bool:
        return name in self.on_host and bool(self.on_host[name].device.if_name)

    def _report(self, name: str, fault: Unhealthy | None, *, is_new: bool) -> None:
        if is_new:
            self._damper.report(name, fault, patience_s=self._settings.link_ready_timeout)
        else:
            self._damper.report(name, fault)

    def _unmark(self, device: Device) -> None:
        for mark in _marks(device):
            self._claimed_marks.pop(mark, None)

    def _judge(self, name: str, reading: Reading | None, *, is_new: bool) -> None:
        if name in self._settling:
            claimed = self._settling[name][0]
            # A link's state can still read as up for a moment after its carrier has gone.
            is_back = reading and reading.device == _with_health(claimed, None)
            if is_back or not reading or _lasting(reading.device) != _lasting(claimed):
                self._stop_settling(name)
        fault = self._fault_of(reading) if reading else None
        if not reading or reading.serves_pod or (reading.is_down and not fault):
            self._damper.forget(name)
        else:
            self._report(name, fault, is_new=is_new and not reading.is_down)

    def _fault_of(self, reading: Reading) -> Unhealthy | None:
        has_children = reading.device.name in self.parents
        return health.fault_of(reading.device, is_down=reading.is_down, has_children=has_children)

    def _judge_if_down(self, name: str) -> None:
        """Whether that is a fault depends on whether the device has children."""
        if self._is_live and self.is_set_down(name) and name not in self.claimed:
            self._judge(name, self.on_host[name], is_new=False)
            self._show(name)

    def _stop_settling(self, name: str) -> None:
        if entry := self._settling.pop(name, None):
            self._unmark(entry[0])
            entry[1].cancel()

    def _settled(self, name: str) -> None:
        self._stop_settling(name)
        self._show(name)
        self._show_strays()

    def _show_strays(self) -> None:
        for name in list(self._strays):
            self._show(name)

    def _is_stray(self, device: Device) -> bool:
        owners = filter(None, map(self._claimed_marks.get, _marks(device)))
        return device.name not in self._shown and any(
            name not in self.on_host or _is_spare_of(device, name) for name in owners
        )

    def _current(self, name: str) -> Device | None:
        self._strays.discard(name)
        if name in self.claimed:
            return self.claimed[name]
        if name in self._settling:
            return self._settling[name][0]
        if not self._is_live or not (reading := self.on_host.get(name)) or reading.serves_pod:
            return None
        if self._claimed_marks and self._is_stray(reading.device):
            self._strays.add(name)
            return None
        return reading.device

    def _show(self, name: str) -> None:
        device, before = self._current(name), self._shown.get(name)
        if device and (extra := self.annotations(device)):
            device = msgspec.structs.replace(device, attributes=device.attributes | extra)
        fault = (
            self._damper.shown(name) or self._failed_checks.get(name) or self._degraded.get(name)
        )
        device = device and _with_health(device, fault)
        if device and name in self._overdue:
            device = msgspec.structs.replace(device, overdue_pods=self._overdue[name])
        if device == before:
            return
        self._sorted = None
        if device:
            self._shown[name] = device
        else:
            del self._shown[name]
        self._on_change()
        fault = device.unhealthy if device else None
        # The end of a fault that was reported is news too, even if the device is offered no more.
        is_news = name in self._reported or (device and self._is_offered(device))
        if device and is_news and fault != self._reported.get(name):
            if fault:
                self._reported[name] = fault
            else:
                del self._reported[name]
            self._on_health(name, fault)

    def _is_offered(self, device: Device) -> bool:
        """The default filter drops veths, and those of pods lose their carrier all the time."""
        is_veth = device.attributes.get(attributes.TYPE) == "veth"
        is_dropped = is_veth and self._settings.filter == DEFAULT_FILTER
        is_in_use = device.name in self.claimed or device.name in self.parents
        return is_in_use or (device.use != "none" and not is_dropped)
