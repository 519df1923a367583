"""conda-forge packages, fetched by py-rattler in a virtual environment of the lab's own."""

import sys
from collections.abc import Sequence
from pathlib import Path

from nicbus_lab import cache
from nicbus_lab.apt import output_of

INSTALL = """
import asyncio, os, sys
from rattler import VirtualPackage, install, solve

async def main(prefix, *specs):
    records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=False)

asyncio.run(main(*sys.argv[1:]))
os._exit(0)  # rattler's threads may still call into an interpreter that is shutting down
"""


def install(specs: Sequence[str], prefix: Path) -> None:
    """Make `prefix` hold exactly `specs` and what they depend on."""
    venv = cache.root() / "rattler"
    python = venv / "bin/python"
    with cache.locked("conda"):
        if not ((venv / "ready").exists() and python.exists()):
            output_of(sys.executable, "-m", "venv", "--clear", venv)
            output_of(python, "-m", "pip", "install", "--quiet", "py-rattler")
            (venv / "ready").touch()
        output_of(python, "-c", INSTALL, prefix, *specs)
