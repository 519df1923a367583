"""`nicbus convert`, run as a user runs it, and what it printed."""

from pathlib import Path
from typing import NamedTuple

import pytest
import yaml

from nicbus_cli.manifests import convert as command
from nicbus_cli.manifests import validate
from tests.support.multus import text_of


class Converted(NamedTuple):
    code: int
    text: str
    notes: list[str]

    def all(self, kind):
        return [one for one in yaml.safe_load_all(self.text) if one and one["kind"] == kind]

    def of_class(self, name):
        [found] = (one for one in self.all("DeviceClass") if one["metadata"]["name"] == name)
        config = found["spec"].get("config", [{"opaque": {"parameters": {}}}])
        return found["spec"]["selectors"][0]["cel"]["expression"], config[0]["opaque"]["parameters"]

    def says(self, level, words):
        return any(f": {level}: " in note and words in note for note in self.notes)

    @property
    def devices(self):
        return self.all("ResourceClaimTemplate")[-1]["spec"]["spec"]["devices"]

    @property
    def configs(self):
        entries = self.devices.get("config", ())
        return {" ".join(one["requests"]): one["opaque"]["parameters"] for one in entries}

    @property
    def values(self):
        lines = [line[2:] for line in self.text.splitlines() if line.startswith("# ")]
        return yaml.safe_load("\n".join(lines[1:]))


@pytest.fixture
def convert(tmp_path, monkeypatch, capsys):
    """Whatever it prints must pass `validate`."""
    monkeypatch.chdir(tmp_path)

    def run(*objects, flags=()):
        Path("in").write_text(text_of(*objects))
        code, (text, notes) = command.main(["in", *flags]), capsys.readouterr()
        Path("out").write_text(text)
        verdict, said = validate.main(["out"]), capsys.readouterr().out
        assert verdict == 0, said + text
        return Converted(code, text, notes.splitlines())

    return run
