"""The released nicbus, run from this repository's own history, and the documented way on."""

import io
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

RELEASE = "d781ea0"
EARLIER = "1bc1896"  # What it stored must still open.
TOP = Path(__file__).parents[2]
NICBUS = (sys.executable, "-P", "-m", "nicbus")  # With `python_path`, this runs the release.
_ROOTS = ("", "services/events", "services/netagent", "services/plugin", "services/publisher")


def unpack(folder, commit=RELEASE):
    """Put that commit's source and chart in the folder."""
    # The checkout may belong to the user who ran sudo.
    git = ("git", "-c", f"safe.directory={TOP}", "-C", TOP)
    parts = ("nicbus", "services", "k8s/nicbus")
    done = subprocess.run([*git, "archive", commit, *parts], capture_output=True)
    if done.returncode:
        pytest.fail(
            f"the release's commit {commit} is not in this checkout: use a full clone, or run "
            f"`git fetch --unshallow`. git said: {done.stderr.decode().strip()}"
        )
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(folder)
    return folder


def python_path(folder):
    """The PYTHONPATH that makes `nicbus` run the source that was unpacked there."""
    return ":".join(str(Path(folder, root)) for root in _ROOTS)


def documented(words, page="docs/guides/upgrade.md"):
    """The first command with these words in the page's shell blocks, ready to run."""
    blocks = re.findall(r"```sh\n(.*?)```", (TOP / page).read_text(), re.DOTALL)
    lines = "".join(blocks).replace("\\\n", "").splitlines()
    line = next(line for line in lines if words in line)
    return ("env", f"--chdir={TOP}", "sh", "-c", f'{line} "$@"', "sh")
