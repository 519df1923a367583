"""nicbus as pip installs it, with nothing of the checkout or of the dev extra at hand."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from nicbus_lab import cache
from tests.support import Driver
from tests.support.demo import assert_tells_its_story_and_leaves_nothing

CHECKOUT = Path(__file__).parents[2]


def run(*argv, cwd=None):
    done = subprocess.run(argv, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    """Built by way of the source distribution, so that is complete too."""
    run(sys.executable, "-m", "build", "--outdir", folder / "dist", CHECKOUT)
    (built,) = (folder / "dist").glob("*.whl")
    return built


def git_url(folder):
    """A repository of the files as they are now, committed or not."""
    repository = folder / "nicbus.git"
    run("git", "init", "--bare", repository)
    git = ("git", f"--git-dir={repository}", f"--work-tree={CHECKOUT}")
    run(*git, "add", "--all", cwd=CHECKOUT)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    run(*git, *author, "commit", "--no-gpg-sign", "--no-verify", "--message=Test", cwd=CHECKOUT)
    return f"git+file://{repository}"


@pytest.fixture
def venv(tmp_path):
    folder = tmp_path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    yield folder
    bytecode = Path(cache.environment()["PYTHONPYCACHEPREFIX"], *folder.parts[1:])
    shutil.rmtree(bytecode, ignore_errors=True)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_install_runs_up_and_the_demo_outside_the_checkout(
    source, venv, tmp_path, cluster, node
):
    python, nicbus = venv / "bin/python", venv / "bin/nicbus"
    pip = (sys.executable, "-m", "pip", "--python", python)
    run(*pip, "install", "--no-compile", "-c", CHECKOUT / "constraints.txt", source(tmp_path))
    where = run(python, "-c", "import nicbus; print(nicbus.__file__)", cwd=tmp_path)
    assert where.startswith(str(venv))

    node.add_nic("data0")
    Driver(node, command=("env", f"--chdir={tmp_path}", nicbus)).up()
    pod = cluster.start_pod(cluster.claim("data0", {"interface": {"name": "net1"}}))
    assert "net1" in pod.net.links()
    pod.delete()

    if source is wheel:  # pip builds the same wheel from a repository.
        assert_tells_its_story_and_leaves_nothing(nicbus, cwd=tmp_path)
