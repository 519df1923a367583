"""Runs `nicbus demo` as a user's terminal does."""

import subprocess

from tests.support.leftovers import Leftovers

STORY = [
    "ResourceSlice",
    "data0  mac",
    "inet 192.0.2.1/24",
    "inet 192.0.2.2/24",
    "bytes from 192.0.2.2",
    "bytes from 192.0.2.1",
    "PING right.pair (192.0.2.2)",
    "Warning ClaimPrepareFailed",
    "interface.mtu",
    "stays Pending",
    "data0 is as it was",
    "data1 is as it was",
    "data2 is as it was",
]


class DemoRun:
    def __init__(self, *nicbus, cwd=None):
        self.output = ""
        self.process = subprocess.Popen(
            [*nicbus, "demo"],
            cwd=cwd,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            process_group=0,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.process:
            self.process.kill()

    def read_until(self, text):
        """Return what the demo has on the machine at the moment that it says `text`."""
        for line in self.process.stdout:
            self.output += line
            if text in line:
                return Leftovers(self.process.pid)
        raise AssertionError(f"the demo never said {text!r}:\n{self.output}")

    def finish(self):
        self.output += self.process.stdout.read()
        return self.process.wait()


def assert_tells_its_story_and_leaves_nothing(*nicbus, cwd=None):
    with DemoRun(*nicbus, cwd=cwd) as demo:
        leftovers = demo.read_until("They ping each other")
        assert leftovers.kinds() == {"process", "cgroup", "folder"}
        assert demo.finish() == 0, demo.output
    rest = demo.output
    for line in STORY:
        assert line in rest, demo.output
        rest = rest.partition(line)[2]
    assert not leftovers.find()
