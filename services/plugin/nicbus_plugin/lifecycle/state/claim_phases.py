"""A claim's phases on this node.

`request` is the request whose reply the phase awaits. It is None until that request can be sent.
"""

import math

from msgspec import Struct

from nicbus.bus import claim_messages
from nicbus_plugin.lifecycle import effects


class Idle(Struct):
    """The claim is not prepared, and no work on it is under way."""


class Resolving(Struct):
    """The claim is being read, its configs merged, and its addresses and profiles taken."""

    request: effects.ReadClaim | effects.Resolve | None = None


class Preparing(Struct):
    """netagent is checking and reserving the devices."""

    # No other phase has the addresses, so no later attempt can use one whose lock was released.
    allocations: tuple[claim_messages.Allocation, ...]
    request: claim_messages.Prepare | None = None
    looks_free_at: float = -math.inf  # Since when only the rest of a silent probe is awaited.


class Prepared(Struct):
    checked_at: float = -math.inf  # When netagent checked the devices, if a prepare led here.


class Unpreparing(Struct):
    """netagent is restoring and giving up the devices."""

    request: claim_messages.Unprepare | None = None


class Releasing(Struct):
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
