"""The order of the tests, and which of them share an xdist worker (with `--dist loadgroup`)."""

import pytest

# The longest first, so that the short ones fill the gaps at the end.
STAGES = ["guest", "packaging", "cluster", "control_plane", "kernel", "unit"]


def _folder(item):
    return item.path.relative_to(item.config.rootpath).parts[1]


def _rank(item):
    """By its folder, but those that need only the `control_plane` fixture are kept together."""
    if not item.path.is_relative_to(item.config.rootpath / "tests"):
        return 0
    stage = "control_plane" if "control_plane" in item.fixturenames else _folder(item)
    return STAGES.index(stage) if stage in STAGES else 0


def _shares_a_fixture_with_its_module(item):
    definitions = item._fixtureinfo.name2fixturedefs.values()
    return any(found[-1].scope in ("module", "class") for found in definitions)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    ours = [item for item in items if item.path.is_relative_to(config.rootpath / "tests")]
    items.sort(key=_rank)
    for item in ours:
        if _folder(item) == "guest":
            item.add_marker(pytest.mark.xdist_group("guest"))  # so that it boots once
            item.add_marker(pytest.mark.timeout(900))  # any one may pay for the boot
        elif _shares_a_fixture_with_its_module(item) and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(f"{_folder(item)}-{item.path.stem}"))


@pytest.fixture(autouse=True)
def _close_spent_clusters(request, reused_clusters):
    """Even an idle cluster takes a tenth of a core."""
    for nodes, last_stage in ((1, "cluster"), (0, "control_plane")):
        if _rank(request.node) > STAGES.index(last_stage):
            reused_clusters[nodes].close()
