"""A sandbox's phases. Its record begins in Attaching, however the plugin heard of it."""

from msgspec import Struct

from nicbus.bus.messages import Problem
from nicbus_plugin.lifecycle.calls import Call


class LinkWait(Struct, frozen=True):
    """The devices are in the sandbox, and only a link's carrier, port or GID is awaited."""

    since: float
    problem: Problem


class Attempt(Struct):
    """One try at attaching the claims that a sandbox lacks, with any prepare that they need."""

    link_wait: LinkWait | None = None


class Admitting(Struct):
    """The runtime waits for the answer to RunPodSandbox."""

    call: Call
    attempt: Attempt | None


class Attaching(Struct):
    """The sandbox lacks a claim or a CDI spec, or its pod's claims are yet to be read."""

    attempt: Attempt | None = None


class Ready(Struct):
    """The sandbox has all its devices. No container of a pod with claims starts in other phases."""


class Degraded(Struct):
    """A device has gone from the sandbox."""


class Refused(Struct):
    """RunPodSandbox was refused. If the answer came too late, the sandbox gets a new record."""


class Ended(Struct):
    """The sandbox has stopped or has been replaced, and its pod no longer refers to it."""


Phase = Admitting | Attaching | Ready | Degraded | Refused | Ended

# Any live phase can go to Admitting: Synchronize may list a sandbox before its RunPodSandbox.
TRANSITIONS: dict[type[Phase], set[type[Phase]]] = {
    Admitting: {Admitting, Attaching, Ready, Refused, Ended},
    Attaching: {Admitting, Ready, Degraded, Ended},
    Ready: {Admitting, Attaching, Degraded, Ended},
    Degraded: {Admitting, Attaching, Ready, Ended},
    Refused: {Ended},
    Ended: set(),
}
