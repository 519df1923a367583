"""Ways to take a guard out of the product. Each gives a function of pytest's `monkeypatch`.

They replace or wrap a whole function, or filter what passes a seam. None reads source text.
"""

import functools

import pytest

from nicbus_plugin.lifecycle.state.node import Node
from tests.sim import run
from tests.sim.world import World

MAX_EPISODES = 200


def replaced(owner, name, replacement):
    return lambda monkeypatch: monkeypatch.setattr(owner, name, replacement)


def returning(owner, name, value):
    return replaced(owner, name, lambda *_args, **_kwargs: value)


def answering(owner, name, value):
    """As `returning`, for a coroutine function."""

    async def answer(*_args, **_kwargs):
        return value

    return replaced(owner, name, answer)


def never_run(owner, name):
    return answering(owner, name, None)


def wrapped(owner, name, wrapper):
    """The wrapper is called with the original function, and then with the call's arguments."""

    def apply(monkeypatch):
        original = getattr(owner, name)

        @functools.wraps(original)
        def call(*args, **kwargs):
            return wrapper(original, *args, **kwargs)

        monkeypatch.setattr(owner, name, call)

    return apply


def without_effects(is_dropped):
    """The plugin's lifecycle decides as ever, but these effects are not carried out."""

    def emit(original, node, effect):
        return effect if is_dropped(effect) else original(node, effect)

    return wrapped(Node, "emit", emit)


def without_events(dropped_reason):
    def record_event(original, world, reason, subject, message):
        if reason != dropped_reason:
            original(world, reason, subject, message)

    return wrapped(World, "record_event", record_event)


def require_found(monkeypatch, take_out, scenario_of, check):
    """Without the guard an episode fails a check whose name starts so, and with it passes all."""
    take_out(monkeypatch)
    for seed in range(MAX_EPISODES):
        violation = run.play(scenario_of(seed)).violation
        if violation and violation.check.startswith(check):
            break
    else:
        pytest.fail(f"no check `{check}` failed in {MAX_EPISODES} episodes")

    monkeypatch.undo()
    assert run.play(scenario_of(seed)).violation is None
