"""A claim's phases on this node.

`request` is the request whose reply the phase awaits. It is None until that request can be sent.
"""

import math
from dataclasses import dataclass

from nicbus.bus import claim_messages
from nicbus_plugin.lifecycle import effects


@dataclass(slots=True)
class Idle:
    """The claim is not prepared, and no work on it is under way."""


@dataclass(slots=True)
class Resolving:
    """The claim is being read, its configs merged, and its addresses and profiles taken."""

    request: effects.ReadClaim | effects.Resolve | None = None


@dataclass(slots=True)
class Preparing:
    """netagent is checking and reserving the devices."""

    # No other phase has the addresses, so no later attempt can use one whose lock was released.
    allocations: tuple[claim_messages.Allocation, ...]
    request: claim_messages.Prepare | None = None


@dataclass(slots=True)
class Prepared:
    checked_at: float = -math.inf  # When netagent checked the devices, if a prepare led here.


@dataclass(slots=True)
class Unpreparing:
    """netagent is restoring and giving up the devices."""

    request: claim_messages.Unprepare | None = None


@dataclass(slots=True)
class Releasing:
    """The claim's addresses and profiles are being given back."""

    request: effects.Release


Phase = Idle | Resolving | Preparing | Prepared | Unpreparing | Releasing

TRANSITIONS: dict[type[Phase], set[type[Phase]]] = {
    # netagent's journal can show that an idle claim is prepared, or confirm that it is not.
    Idle: {Resolving, Unpreparing, Prepared, Idle},
    # A claim with nothing to attach needs no netagent. One that was allocated anew is unprepared.
    Resolving: {Preparing, Prepared, Unpreparing, Idle},
    # An address that turns out to be in use is resolved again.
    Preparing: {Prepared, Resolving, Idle},
    # A new call of the kubelet checks the devices again. netagent may have lost the claim.
    Prepared: {Resolving, Unpreparing, Idle},
    # netagent refuses while a live sandbox has the devices.
    Unpreparing: {Releasing, Idle, Prepared},
    Releasing: {Idle},
}
