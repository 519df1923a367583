"""A claim's phases, which derive from its record, and the moves that are legal between them."""

# After a crash, a Probing claim gives up its devices and leases, an Attaching one is rolled back,
# and a Restoring one is restored again. An Attached claim's watches start anew. The other phases
# stay as they are. A prepare with nothing to ask the network skips Probing.

import enum

from nicbus_netagent.journal.records import ClaimRecord


class Phase(enum.StrEnum):
    INTENDED = "Intended"  # It has no device; at most holds, and what its devices once were.
    PROBING = "Probing"  # Its devices are its own, and their networks are being asked.
    PREPARED = "Prepared"
    ATTACHING = "Attaching"
    ATTACHED = "Attached"
    RESTORING = "Restoring"
    RELEASED = "Released"


# A record may also change within its phase. Only adoption reaches Attached without Attaching.
TRANSITIONS: dict[Phase, set[Phase]] = {
    Phase.INTENDED: {Phase.PROBING, Phase.PREPARED, Phase.ATTACHED, Phase.RELEASED},
    Phase.PROBING: {Phase.INTENDED, Phase.PREPARED, Phase.RESTORING, Phase.RELEASED},
    Phase.PREPARED: {Phase.PROBING, Phase.ATTACHING, Phase.ATTACHED, Phase.RELEASED},
    Phase.ATTACHING: {Phase.ATTACHED, Phase.RESTORING},
    Phase.ATTACHED: {Phase.RESTORING},
    Phase.RESTORING: {Phase.PROBING, Phase.PREPARED, Phase.RELEASED},
    Phase.RELEASED: {
        Phase.INTENDED,
        Phase.PROBING,
        Phase.PREPARED,
        Phase.ATTACHED,
        Phase.RESTORING,
    },
}


class IllegalTransition(Exception):
    """A fault in nicbus. Nothing was changed."""


def phase_of(record: ClaimRecord | None, boot_id: str) -> Phase:
    if record is None:
        return Phase.INTENDED
    if record.attached:
        return Phase.ATTACHED
    if record.restoring or (record.released and record.half_done):
        return Phase.RESTORING
    if record.sandbox:
        return Phase.ATTACHING
    if record.released:
        return Phase.RELEASED
    if record.prepared:
        return Phase.PREPARED
    return Phase.PROBING if record.devices and record.boot_id == boot_id else Phase.INTENDED


def check_transition(before: ClaimRecord | None, after: ClaimRecord, boot_id: str) -> None:
    old, new = phase_of(before, boot_id), phase_of(after, boot_id)
    if new is not old and new not in TRANSITIONS[old]:
        raise IllegalTransition(f"claim {after.claim} can't go from {old} to {new}")
