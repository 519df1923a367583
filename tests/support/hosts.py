"""Bare nodes: real namespaces and links, no Kubernetes."""

import pytest

from nicbus_lab.lab import Lab


@pytest.fixture
def lab(show_logs):
    """A fresh switch; `lab.add_host()` plugs a bare node into it."""
    with Lab() as lab:
        show_logs(lab)
        yield lab


@pytest.fixture
def host(lab):
    return lab.add_host()
