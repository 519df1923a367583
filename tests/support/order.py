"""The order of the tests, and which of them share an xdist worker (with `--dist loadgroup`)."""

import pytest

# The longest first, so that the short ones fill the gaps at the end.
FOLDERS = ["guest", "packaging", "cluster", "kernel", "unit"]


def _folder(item):
    return item.path.relative_to(item.config.rootpath).parts[1]


def _shares_a_fixture_with_its_module(item):
    definitions = item._fixtureinfo.name2fixturedefs.values()
    return any(found[-1].scope in ("module", "class") for found in definitions)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    ours = [item for item in items if item.path.is_relative_to(config.rootpath / "tests")]
    ranks = {item: FOLDERS.index(_folder(item)) for item in ours if _folder(item) in FOLDERS}
    items.sort(key=lambda item: ranks.get(item, 0))
    for item in ours:
        if _folder(item) == "guest":
            item.add_marker(pytest.mark.xdist_group("guest"))  # so that it boots once
            item.add_marker(pytest.mark.timeout(900))  # any one may pay for the boot
        elif _shares_a_fixture_with_its_module(item) and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(f"{_folder(item)}-{item.path.stem}"))
