"""docs/tutorial.md, block by block, on a lab that its own commands start."""

import re
import subprocess
import uuid

import pytest

from tests.support import NICBUS, wait_for
from tests.support.release import TOP

PAGE = (TOP / "docs/tutorial.md").read_text()
BLOCK = re.compile(r"(?s)(?:Save this as `(\S+)`:\n\n)?```(\w+)\n(.*?)```")
LAB = "sudo .venv/bin/nicbus lab "


def without_chance(output):
    """Its words, less the pool's choice of address and the ending of a claim's name."""
    return re.sub(r"(?<=-nic-)\w{5}|(?<=198\.51\.100\.)\d+(?= |\))", "", output).split()


@pytest.fixture
def lab(tmp_path):
    name = f"--name=test-{uuid.uuid4().hex[:8]}"

    def run(verb, *args):
        return subprocess.run(
            ["env", f"TMPDIR={tmp_path}", *NICBUS, "lab", verb, name, *args],
            cwd=tmp_path,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    yield run
    run("down")


def test_a_newcomer_claims_a_nic_and_builds_a_network_with_a_name_and_a_policy(lab, tmp_path):
    def succeed(*args):
        done = lab(*args)
        assert done.returncode == 0, done.stdout

    def expect(command, shown):
        wait_for(
            lambda: without_chance(lab("exec", "sh", "-c", command).stdout),
            f"`{command}` to print {shown!r}",
            until=without_chance(shown).__eq__,
        )

    for file_name, kind, text in BLOCK.findall(PAGE):
        if kind == "yaml":
            (tmp_path / file_name).write_text(text)
        elif kind == "console":
            for exchange in re.split(r"(?m)^\$ ", text)[1:]:
                expect(*exchange.split("\n", 1))
        elif LAB in text:
            for arguments in re.findall(f"{re.escape(LAB)}(.*)", text):
                succeed(*arguments.split())
        else:
            succeed("exec", "sh", "-ec", text)

    assert "is not up" in lab("exec", "true").stdout
