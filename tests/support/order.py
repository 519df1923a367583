"""The order of the tests, and which of them share an xdist worker (with `--dist loadgroup`)."""

import fcntl
import os
from pathlib import Path

import pytest

# The longest first, so that the short ones fill the gaps at the end. Those that run alone come
# last, when they keep no other worker waiting. The simulator would starve beside guests and
# drivers, which have a higher priority.
STAGES = ["vm", "guest", "packaging", "cluster", "control_plane", "sim", "kernel", "unit", "alone"]
# These share one worker. A busy QEMU takes a core, so two would leave the other tests next to none.
# The values are timeouts in seconds, within which any one test may have to pay for the boot.
EMULATED = {"vm": 1800, "guest": 900}


def _folder(item):
    return item.path.relative_to(item.config.rootpath).parts[1]


def _rank(item):
    """By its folder, but those that need only the `control_plane` fixture are kept together."""
    if not item.path.is_relative_to(item.config.rootpath / "tests"):
        return 0
    if item.get_closest_marker("alone"):
        return STAGES.index("alone")
    stage = "control_plane" if "control_plane" in item.fixturenames else _folder(item)
    return STAGES.index(stage) if stage in STAGES else 0


def _shares_a_fixture_with_its_module(item):
    definitions = item._fixtureinfo.name2fixturedefs.values()
    return any(found[-1].scope in ("module", "class") for found in definitions)


def pytest_configure(config):
    config.addinivalue_line("markers", "alone: has real deadlines, so no other test runs meanwhile")


@pytest.hookimpl(wrapper=True, tryfirst=True)  # Outside pytest-timeout's, whose clock must wait.
def pytest_runtest_protocol(item):
    if not hasattr(item.config, "workerinput"):
        return (yield)
    run_folder = os.open(Path(item.config.option.basetemp).parent, os.O_RDONLY)
    try:
        fcntl.flock(
            run_folder, fcntl.LOCK_EX if item.get_closest_marker("alone") else fcntl.LOCK_SH
        )
        return (yield)
    finally:
        fcntl.flock(run_folder, fcntl.LOCK_UN)  # A child that the test forked may have it open.
        os.close(run_folder)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    ours = [item for item in items if item.path.is_relative_to(config.rootpath / "tests")]
    items.sort(key=_rank)
    for item in ours:
        if timeout_s := EMULATED.get(_folder(item)):
            item.add_marker(pytest.mark.xdist_group("qemu"))
            item.add_marker(pytest.mark.timeout(timeout_s))
        elif item.get_closest_marker("alone"):
            item.add_marker(pytest.mark.xdist_group("alone"))  # so that the other workers end
        elif _shares_a_fixture_with_its_module(item) and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(f"{_folder(item)}-{item.path.stem}"))


@pytest.fixture(autouse=True)
def _close_spent_clusters(request, reused_clusters):
    """Even an idle cluster takes a tenth of a core."""
    for nodes, last_stage in ((1, "cluster"), (0, "control_plane")):
        if _rank(request.node) > STAGES.index(last_stage):
            reused_clusters[nodes].close()
