"""`nicbus demo`, cut short. tests/packaging/test_install.py runs it to its end."""

import os
import signal
import subprocess

import pytest

from tests.support import NICBUS
from tests.support.demo import DemoRun


@pytest.mark.parametrize("moment", ["starting etcd", "They ping each other"])
def test_ctrl_c_leaves_nothing_behind(moment):
    with DemoRun(*NICBUS) as demo:
        leftovers = demo.read_until(moment)
        assert {"process", "folder"} <= leftovers.kinds()
        for _impatiently in range(2):
            os.killpg(demo.process.pid, signal.SIGINT)
        assert demo.finish() == 130, demo.output
    assert "Traceback" not in demo.output
    assert not leftovers.find()


def test_a_machine_that_forbids_namespaces_is_told_so_in_one_line():
    argv = ["setpriv", "--bounding-set=-sys_admin", *NICBUS, "demo"]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert "does not let the lab make namespaces" in line
