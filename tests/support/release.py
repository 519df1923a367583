"""The released nicbus, run from this repository's own history."""

import io
import subprocess
import tarfile
from pathlib import Path

import pytest

RELEASE = "1bc1896"
_ROOTS = ("", "services/events", "services/netagent", "services/plugin", "services/publisher")


def unpack(folder):
    """Put the release's source in the folder. Gives the variables that make `nicbus` run it."""
    repository = Path(__file__).parents[2]
    # The checkout may belong to the user who ran sudo.
    git = ("git", "-c", f"safe.directory={repository}", "-C", repository)
    done = subprocess.run([*git, "archive", RELEASE, "nicbus", "services"], capture_output=True)
    if done.returncode:
        pytest.fail(
            f"the release's commit {RELEASE} is not in this checkout: use a full clone, or run "
            f"`git fetch --unshallow`. git said: {done.stderr.decode().strip()}"
        )
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(folder)
    return {"PYTHONPATH": ":".join(str(folder / root) for root in _ROOTS)}
