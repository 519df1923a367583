"""`nicbus controller`, for the tests that ask for it."""

import pytest

from nicbus_lab.controller import Controller


@pytest.fixture
def start_controller():
    """`start_controller(cluster, *flags)` returns once it leads, unless `wait` is false."""

    def start(cluster, *flags, wait=True):
        return Controller(cluster, *flags).start(wait=wait)

    return start


@pytest.fixture
def controller(cluster, start_controller):
    return start_controller(cluster)
