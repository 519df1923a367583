"""The QEMU guest. Tests in tests/guest/ share one xdist worker, so it boots once."""

import pytest

from nicbus_lab.guest import Guest


@pytest.fixture(scope="session")
def booted_guest():
    """The guest as the last test left it; for a module that keeps its own set-up."""
    with Guest() as guest:
        yield guest


@pytest.fixture
def guest(booted_guest, show_logs):
    """The guest, reset after the test."""
    show_logs(booted_guest)
    yield booted_guest
    booted_guest.reset()
