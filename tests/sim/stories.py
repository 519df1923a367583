"""For tests: play a scenario that must keep every promise, and read what happened."""

import re

import pytest

from tests.sim import run, trace


def play(scenario):
    world = run.play(scenario)
    if world.violation:
        pytest.fail("\n".join(trace.lines(world, 80)), pytrace=False)
    return world


def started_at(world, position):
    """When the pod's main container first started."""
    return world.control_plane.pods[position].started_at - world.when(0)


def starts(world, position):
    prefix = f"p{position}-"
    return [
        at
        for at, words in world.notes
        if words[1:3] == ("starts", "main") and words[-1].startswith(prefix)
    ]


def first(world, verb):
    """When the trace first has that word."""
    return next(at for at, words in world.notes if verb in words)


def events(world, reason):
    """The objects that have such an Event; the node's name is empty."""
    return sorted({event.subject for event in world.events if event.reason == reason})


def times_withheld(world, device):
    """From when until when the device was not on offer, after it first had been."""
    changes, was_offered = [], False
    for at, words in world.notes:
        if words[:2] == ("publisher", "offers") and (device in words[2]) != was_offered:
            was_offered = not was_offered
            changes.append(at)
    return list(zip(changes[1::2], changes[2::2], strict=True))


def addresses_given(world, pod_name):
    """In order, to each pod of that name."""
    return [
        words[2]
        for _, words in world.notes
        if words[1:2] == ("gives",) and re.match(rf"{pod_name}(\.\d+)?-s", words[-1])
    ]


def rules_in(world, position):
    """When the pod's rules were written, and what its links that are not open then admitted."""
    return [
        (at, words[2])
        for at, words in world.notes
        if words[1:2] == ("filters",) and words[-1].startswith(f"p{position}-")
    ]
