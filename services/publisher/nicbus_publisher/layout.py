"""Which slices to write so that the pool holds the wanted devices. Pure functions.

The scheduler reads a pool's highest generation, and from Kubernetes 1.35 only once it is complete.
A slice whose devices come, go or change can be written alone. A new slice count must reach every
slice under a new generation, and as all are written then anyway, they are also packed anew.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nicbus.kube.resource_slice import Entry, Slice, Spec, make_spec

# The API's limit is 128, but 64 once any device has a taint.
SLICE_SIZE = 64


class Write(NamedTuple):
    old: Slice | None  # None to create.
    spec: Spec


class Plan(NamedTuple):
    writes: list[Write]
    deletes: list[Slice]


def plan(
    node: str, wanted: Mapping[str, Entry], slices: Sequence[Slice], past_generation: int = 0
) -> Plan:
    """`past_generation` is the highest that the pool has had: a reader may still remember it."""
    if not wanted:
        return Plan([], list(slices))
    own = sorted((s for s in slices if s.spec.pool.name == node), key=lambda s: s.metadata.name)
    generation = max((s.spec.pool.generation for s in own), default=0)
    newest = [s for s in own if s.spec.pool.generation == generation]
    older = [s for s in own if s.spec.pool.generation != generation]
    entries = dict(wanted)
    for stored in (entry for s in own for entry in s.spec.devices):
        if (entry := wanted.get(stored.name)) and entry.is_stored_as(stored):
            entries[stored.name] = stored
        elif entry and stored.taints:
            entries[stored.name] = entry.with_times_of(stored)

    if groups := _in_place(entries, newest):
        pairs: list[tuple[Slice | None, list[str]]] = list(zip(newest, groups, strict=True))
    else:
        names = sorted(entries)
        starts = range(0, len(names), SLICE_SIZE)
        groups = [_in_order(names[at : at + SLICE_SIZE], entries) for at in starts]
        if not _is_partly_written(groups, newest):
            generation = max(generation, past_generation) + 1
        pairs = _pair(groups, newest + older)

    writes = [
        Write(old, make_spec(node, generation, len(pairs), tuple(entries[n] for n in group)))
        for old, group in pairs
    ]
    kept = {old.metadata.uid for old, _ in pairs if old}
    return Plan(
        [write for write in writes if write.old is None or write.old.spec != write.spec],
        [s for s in slices if s.metadata.uid not in kept],
    )


def _in_order(names: list[str], entries: Mapping[str, Entry]) -> list[str]:
    """By name, but links that offer bandwidth first, fastest foremost, and other shared ones last.

    The scheduler of Kubernetes 1.34 also checks a request against the capacity of the slice's first
    device, whichever it has chosen. Behind one with no bandwidth, no bandwidth could be claimed.
    A slice for each shared link is no way out: a request's nth device is checked at index n.
    """

    def rank(name: str) -> tuple[int, str]:
        entry = entries[name]
        if bandwidth := entry.capacity.get("bandwidth"):
            return -int(bandwidth.value), name
        return int(entry.allow_multiple_allocations), name

    return sorted(names, key=rank)


def _names(stored_slice: Slice) -> list[str]:
    return [entry.name for entry in stored_slice.spec.devices]


def _in_place(entries: Mapping[str, Entry], slices: list[Slice]) -> list[list[str]] | None:
    """Each slice's devices with none moved, or None if the pool is unsound, full or sparse."""
    count, placed = len(slices), [name for stored_slice in slices for name in _names(stored_slice)]
    fewest = math.ceil(len(entries) / SLICE_SIZE)
    if (
        not fewest <= count <= min(fewest + 1, math.ceil(2 * len(entries) / SLICE_SIZE))
        or len(placed) != len(set(placed))
        or any(stored_slice.spec.pool.resource_slice_count != count for stored_slice in slices)
    ):
        return None
    groups = [[name for name in _names(stored_slice) if name in entries] for stored_slice in slices]
    if any(len(group) > SLICE_SIZE for group in groups):
        return None

    def is_unchanged(index: int) -> bool:
        return slices[index].spec.devices == tuple(entries[name] for name in groups[index])

    new = sorted(entries.keys() - placed)
    # Fill the slices that are written anyway first, and then those with the most room.
    for index in (
        sorted(range(count), key=lambda i: (is_unchanged(i), len(groups[i]))) if new else ()
    ):
        if taken := new[: SLICE_SIZE - len(groups[index])]:
            groups[index] = groups[index] + taken
            del new[: len(taken)]
    return [_in_order(group, entries) for group in groups] if all(groups) else None


def _is_partly_written(groups: list[list[str]], newest: list[Slice]) -> bool:
    """Whether the newest generation is this very layout, with slices still missing."""
    written = [tuple(_names(stored_slice)) for stored_slice in newest]
    return (
        bool(written)
        and len(set(written)) == len(written)
        and set(written) <= set(map(tuple, groups))
        and all(
            stored_slice.spec.pool.resource_slice_count == len(groups) for stored_slice in newest
        )
    )


def _pair(groups: list[list[str]], slices: list[Slice]) -> list[tuple[Slice | None, list[str]]]:
    """Give each group the slice that already holds it, else any other, else none."""
    holders = {tuple(_names(stored_slice)): stored_slice for stored_slice in reversed(slices)}
    matched = [holders.get(tuple(group)) for group in groups]
    taken = {stored_slice.metadata.uid for stored_slice in matched if stored_slice}
    spare = (stored_slice for stored_slice in slices if stored_slice.metadata.uid not in taken)
    return [(old or next(spare, None), group) for old, group in zip(matched, groups, strict=True)]
