"""A pod's phases, which follow what the API server says of it."""

from msgspec import Struct

from nicbus.kube.pods import Pod


class Unknown(Struct, frozen=True):
    """Only the checkpoint, a claim or the runtime has named the pod."""


class Pending(Struct, frozen=True):
    manifest: Pod


class Running(Struct, frozen=True):
    manifest: Pod


class Deleting(Struct, frozen=True):
    manifest: Pod


class Ended(Struct, frozen=True):
    """The pod has finished, or the API server no longer has it."""

    at: float
    manifest: Pod | None  # None if the pod ended before it was read.


Phase = Unknown | Pending | Running | Deleting | Ended

# The watch, a list and a direct read can each be older than the others, so a pod can seem to go
# back, even from Ended. Each new manifest is a move, also within a phase.
TRANSITIONS: dict[type[Phase], set[type[Phase]]] = {
    Unknown: {Pending, Running, Deleting, Ended},
    Pending: {Pending, Running, Deleting, Ended},
    Running: {Pending, Running, Deleting, Ended},
    Deleting: {Pending, Running, Deleting, Ended},
    Ended: {Pending, Running, Deleting, Ended},
}
