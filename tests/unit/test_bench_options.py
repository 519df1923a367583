"""What the benchmark refuses before it starts a cluster."""

import sys

import pytest

from bench.__main__ import parse_options


def test_a_peer_must_be_a_program_and_not_only_have_its_mode(tmp_path, monkeypatch, capsys):
    (text := tmp_path / "dranet").write_text("hello")
    text.chmod(0o755)
    monkeypatch.setattr(sys, "argv", ["bench", f"--peer={text}"])
    with pytest.raises(SystemExit):
        parse_options()
    assert f"--peer is {text}, which is not a program" in capsys.readouterr().err

    monkeypatch.setattr(sys, "argv", ["bench", f"--peer={sys.executable}"])
    assert str(parse_options().peer) == sys.executable
