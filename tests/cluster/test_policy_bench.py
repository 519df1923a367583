"""The benchmark of network policy runs, at a size whose times mean nothing."""

import subprocess
import sys


def test_one_peers_change_is_one_element_of_one_set(pytestconfig):
    command = [sys.executable, "-m", "bench.policy", "--peers=12", "--pods=1", "--bursts=2"]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    rows = dict(line.strip("| ").split(" | ")[:2] for line in done.stdout.splitlines()[2:])
    assert rows["Set elements changed for one peer's change, the worst"] == "1"
    assert rows["Other changes to the pod's rules for it, the worst"] == "0"
    assert len(rows) == 14
