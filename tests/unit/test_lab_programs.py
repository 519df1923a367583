"""How the lab chooses its programs."""

import pytest

from nicbus_lab import programs
from nicbus_lab.errors import LabError

TOOL = programs.Package(("lab-tool",), (2, 10))


@pytest.fixture
def put_on_path(tmp_path, monkeypatch):
    monkeypatch.setenv("NICBUS_LAB_DIR", str(tmp_path / "lab"))
    monkeypatch.setenv("PATH", str(tmp_path))

    def put(version):
        tool = tmp_path / "lab-tool"
        tool.write_text(f"#!/bin/sh\necho lab-tool: v{version}\n")
        tool.chmod(0o755)
        return tool

    return put


def test_a_program_on_path_is_used_if_it_is_new_enough(put_on_path):
    tool = put_on_path("2.10.3")
    assert (programs.require([TOOL]) / "lab-tool").resolve() == tool


def test_a_program_that_is_too_old_and_has_no_source_is_named_in_one_line(put_on_path):
    put_on_path("2.9.10")
    with pytest.raises(LabError, match=r"^the lab needs lab-tool 2\.10 or later: [^\n]*$"):
        programs.require([TOOL])


def test_a_machine_without_apt_is_told_what_to_install(put_on_path):
    with pytest.raises(LabError, match=r"needs lab-tool: it is not on PATH, and .* no apt"):
        programs.require([programs.Package(("lab-tool",), debian="lab-tool")])
