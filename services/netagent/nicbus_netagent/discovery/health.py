"""From a device's faults as they come and go to the state that the cluster is shown."""

import asyncio
import math
from collections.abc import Callable

from nicbus.bus.messages import Device, Unhealthy

#: @topic Why a device is not ready
#: A single loss of carrier or of an RDMA port shows after 0.5 s. A link that has flapped must then
#: stay up for `--health-recovery-time`. A free link that is set down counts as healthy, since it is
#: set up in its pod. With the kubelet's gate `ResourceHealthStatus`, a device's health also shows
#: in the pod's `containerStatuses[].allocatedResourcesStatus`.
#: @fault LinkDown (Yes): A link that is shared, or has a pod's child, is set down. If only the
#: node's VLAN under a child is down, nothing is tainted.
#: @fault NoCarrier (Yes): The link is set up and has no carrier. A bridge is judged by those of its
#: ports that are not pods'.
#: @fault RDMAPortDown (Yes): Its RDMA port is not active. An IB-only device needs one active port.

_BLIP_S = 0.5  # A lone loss shorter than this is not shown.
_FLAPPING_LOSSES = 2


def is_reading(fault: Unhealthy | None) -> bool:
    """Only readings are damped. Other faults are verdicts."""
    return fault is not None and fault.reason in ("LinkDown", "NoCarrier", "RDMAPortDown")


def fault_of(device: Device, *, is_down: bool, has_children: bool) -> Unhealthy | None:
    """A link that goes whole to a pod is set up there, so only a parent suffers by being down."""
    if not is_down:
        return device.unhealthy
    if device.use == "share" or has_children:
        message = (
            f"{device.if_name} is down on the node, so its children pass no traffic: set it up"
        )
        return Unhealthy("LinkDown", message)
    return None


class _State:
    def __init__(self) -> None:
        self.fault: Unhealthy | None = None
        self.shown: Unhealthy | None = None
        self.losses = 0  # Since it was last stable.
        self.well_since = -math.inf
        self.timer: asyncio.TimerHandle | None = None


class Damper:
    """Keeps nothing for a device that has never had a fault."""

    def __init__(self, recovery_s: float, on_change: Callable[[str], None]) -> None:
        self._recovery_s, self._on_change = recovery_s, on_change
        self._states: dict[str, _State] = {}

    def shown(self, name: str) -> Unhealthy | None:
        return state.shown if (state := self._states.get(name)) else None

    def report(self, name: str, fault: Unhealthy | None, *, patience_s: float = _BLIP_S) -> None:
        """`patience_s` is how long a new fault may last unshown. Repeating a report is harmless."""
        state = self._states.get(name) or _State()
        if fault == state.fault:
            return
        self._states[name] = state
        before, state.fault = state.fault, fault
        now = asyncio.get_running_loop().time()
        if fault is None:
            state.well_since = now
            is_flapping = is_reading(state.shown) and state.losses >= _FLAPPING_LOSSES
            self._show(name, self._recovery_s if is_flapping else 0)
            return
        if now - state.well_since >= self._recovery_s and before is None:
            state.losses = 0
        if not is_reading(fault):
            self._show(name, 0)
        elif before is None:
            is_negotiating = patience_s > _BLIP_S
            state.losses += not is_negotiating
            is_flapping = state.losses > _FLAPPING_LOSSES and not is_negotiating
            self._show(name, 0 if is_flapping or state.shown else patience_s)
        elif state.shown:  # Otherwise the first fault's timer still runs, and will show this one.
            self._show(name, 0)

    def forget(self, name: str) -> None:
        """Make the device healthy and wipe its record, without a call of `on_change`."""
        if (state := self._states.pop(name, None)) and state.timer:
            state.timer.cancel()

    def close(self) -> None:
        for name in list(self._states):
            self.forget(name)

    def _show(self, name: str, delay_s: float) -> None:
        state = self._states[name]
        if state.timer:
            state.timer.cancel()
            state.timer = None
        if delay_s > 0:
            state.timer = asyncio.get_running_loop().call_later(delay_s, self._show, name, 0)
        elif state.shown != state.fault:
            state.shown = state.fault
            self._on_change(name)
