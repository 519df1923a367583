"""From the inventory to slice entries: what is offered, in what form, and why not."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, assert_never

import msgspec

from nicbus import DRIVER
from nicbus.base import cel
from nicbus.base.attributes import Attribute
from nicbus.bus.messages import Device
from nicbus.kube.names import is_dns_label
from nicbus.kube.objects import Taint
from nicbus.kube.resource_slice import Capacity, Entry, Policy, Range
from nicbus_publisher import limits
from nicbus_publisher.features import Features
from nicbus_publisher.readiness import Offering, Phase, decide

#: @topic Taints
#: Taints need the feature gate `DRADeviceTaints`, which is off by default before Kubernetes 1.36.
#: Without it, a device is withdrawn in place of being tainted. A pod keeps a device that it already
#: has.
#: @taint dra.net/unhealthy (NoSchedule): The device is unhealthy. The value is
#: [the reason](events.md#why-a-device-is-not-ready).
#: @taint dra.net/not-ready (NoSchedule): The node has been unable to serve pods for
#: `--not-ready-grace`. It can serve when the plugin and netagent answer, and the plugin's
#: [checks](events.md#health-checks) `dranet`, `kubelet`, `nri` and `netagent` pass.
TAINT = f"{DRIVER}/unhealthy"
NOT_READY = Taint(key=f"{DRIVER}/not-ready", effect="NoSchedule")

Provided = Mapping[str, Attribute] | None

_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", re.ASCII)
# What every link has. Filters read these unguarded, and DraNet still offers an IB-only device.
_LINK_ATTRIBUTES = {
    f"{DRIVER}/{name}": zero
    for zero, names in (
        ("", "ifName mac encapsulation alias state type"),
        (0, "mtu"),
        (False, "ebpf sriov virtual"),
    )
    for name in names.split()
}


class Offer(NamedTuple):
    device: Device
    entry: Entry | None = None
    why_not: str = ""
    notes: tuple[str, ...] = ()
    filter_error: str = ""


#: @topic Capacities
#: A shared link has `allowMultipleAllocations` and these capacities. Without the feature gate
#: `DRAConsumableCapacity` it serves one claim at a time.
#:
#: The scheduler of Kubernetes 1.34.3 has a
#: [fault](https://github.com/kubernetes/kubernetes/issues/133705): it also checks each request
#: against what is left on the slice's first device. So nicbus lists the fastest shared link first.
#: Once that link's `interfaces` or `bandwidth` run out, the slice's other devices can't give what
#: it lacks.
#: @capacity interfaces: `--share-max-interfaces`. Each claim takes one.
#: @capacity bandwidth: The link's speed in bits per second, if it is known. A claim takes none
#: unless it asks, as with `capacity: {requests: {bandwidth: 2G}}`. The amount becomes a limit on
#: what the pod sends. It is no guarantee, as the node and other claims are not limited.
def capacities(device: Device, max_interfaces: int) -> dict[str, Capacity]:
    one_each = Policy(default="1", valid_values=("1",))
    amounts = {"interfaces": Capacity(value=str(max_interfaces), request_policy=one_each)}
    if device.speed_mbps > 0:
        # With no policy, a claim that asks for no bandwidth would take all of it.
        any_amount = Policy(default="0", valid_range=Range(min="0"))
        amounts["bandwidth"] = Capacity(value=f"{device.speed_mbps}M", request_policy=any_amount)
    return amounts


def restrict(entry: Entry, stored: Entry | None, phase: Phase, *, can_taint: bool) -> Entry | None:
    """The entry as a node in this phase may publish it, if at all."""
    match offering := decide(phase, is_published=stored is not None, can_taint=can_taint):
        case Offering.OFFER:
            return entry
        case Offering.WITHHOLD:
            return None
        case Offering.KEEP | Offering.TAINT:
            earlier = stored.taints if stored else ()
            added = (NOT_READY,) if offering is Offering.TAINT else ()
            by_key = {taint.key: taint for taint in (*earlier, *entry.taints, *added)}
            # With no time, as `is_stored_as` expects, and in one order, so that it is no change.
            taints = (msgspec.structs.replace(by_key[k], time_added=None) for k in sorted(by_key))
            return msgspec.structs.replace(entry, taints=tuple(taints))
        case _:
            assert_never(offering)


class Offers:
    """Works out only the devices that have changed since the last call."""

    def __init__(self, keep: cel.Predicate | None, max_interfaces: int) -> None:
        self._keep, self._max_interfaces = keep, max_interfaces
        self._last: dict[str, tuple[Provided, Features, Offer]] = {}

    def make(
        self, devices: Sequence[Device], provide: Callable[[Device], Provided], features: Features
    ) -> list[Offer]:
        before, self._last, offers = self._last, {}, []
        for device in devices:
            if device.use == "none":
                offers.append(Offer(device, why_not=device.why_not or "netagent withholds it"))
            elif device.name in self._last:
                offers.append(Offer(device, why_not="another device has the same name"))
            else:
                provided, last = provide(device), before.get(device.name)
                if last and last[:2] == (provided, features) and last[2].device == device:
                    offer = last[2]._replace(device=device)  # Let the old inventory go.
                else:
                    offer = self._make(device, provided, features)
                self._last[device.name] = (provided, features, offer)
                offers.append(offer)
        return offers

    def _make(self, device: Device, provided: Provided, features: Features) -> Offer:
        if not is_dns_label(device.name):
            return Offer(device, why_not="its name is not a DNS label")
        if provided is None:
            return Offer(device, why_not="its provider's attributes are not known yet")
        attributes = device.attributes | {limits.full_name(n): v for n, v in provided.items()}
        kept = self._filter(device, attributes)
        if kept.error:
            return Offer(device, why_not=f"--filter failed: {kept.error}", filter_error=kept.error)
        if not kept:
            return Offer(device, why_not="--filter rejects it")
        if (fault := device.unhealthy) and not features.taints:
            why_not = f"it is unhealthy ({fault.message}), and the cluster drops device taints"
            return Offer(device, why_not=why_not)
        return self._describe(device, attributes, features)

    def _filter(self, device: Device, attributes: dict[str, Attribute]) -> cel.Outcome:
        if self._keep is None:
            return cel.Outcome(True)
        outcome = self._keep(attributes)
        while not device.if_name and (name := outcome.missing) in _LINK_ATTRIBUTES:
            if name in attributes:
                break
            attributes = attributes | {name: _LINK_ATTRIBUTES[name]}
            outcome = self._keep(attributes)
        return outcome

    def _describe(
        self, device: Device, attributes: dict[str, Attribute], features: Features
    ) -> Offer:
        shared = device.use == "share" and features.sharing
        capacity = capacities(device, self._max_interfaces) if shared else {}
        values, notes = limits.fit(
            attributes, device.attributes, capacities=len(capacity), lists=features.lists
        )
        entry = Entry(
            name=device.name,
            attributes=values,
            capacity=capacity,
            allow_multiple_allocations=shared,
        )
        if device.use == "share" and not shared:
            notes.append("it serves one claim at a time: the cluster drops the fields for sharing")
        if fault := device.unhealthy:
            value = fault.reason if _LABEL_VALUE.fullmatch(fault.reason) else "Unhealthy"
            entry.taints = (Taint(key=TAINT, value=value, effect="NoSchedule"),)
        return Offer(device, entry, notes=tuple(notes))
