"""Runs the tests that just failed once more, one at a time, and names them.

The runtime's and the kubelet's deadlines are real, and the workers' clusters share the cores.
"""

import json
import re
import sys
from pathlib import Path

import pytest

FAILED = Path(".pytest_cache/v/cache/lastfailed")
MOST = 8  # More than this is no accident of timing.


def main():
    # xdist adds a test's group to its name.
    names = [re.sub(r"@[\w-]+$", "", name) for name in json.loads(FAILED.read_text())]
    if not 0 < len(names) <= MOST:
        return 1
    print("Running these again, with the machine to themselves:", *names, sep="\n  ")
    return pytest.main(names)


if __name__ == "__main__":
    sys.exit(main())
