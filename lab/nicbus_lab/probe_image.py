"""Stands in for nicbus's own image in `nicbus test`: as much of this Python as the prober needs."""

import hashlib
import importlib.util
import json
import marshal
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from nicbus_lab import image
from nicbus_lab.apt import output_of

IMAGE = "nicbus.test/probe:1"

# Prints the file of each module that the prober loads. The prober has no use for TLS,
# whose libraries would double the image.
_LIST_MODULES = """
import sys
sys.modules["ssl"] = None
import asyncio, contextlib, encodings.ascii, encodings.idna, fcntl, ipaddress, json, signal
import socket, struct, typing
files = [getattr(module, "__file__", None) for module in sys.modules.values()]
print(json.dumps([file for file in files if file]))
"""


def with_libraries(binaries: Iterable[Path], search: str = "") -> dict[str, image.Entry]:
    """The shared libraries that these programs load, by their paths in an image."""
    listed = output_of("env", f"LD_LIBRARY_PATH={search}", "ldd", *binaries)
    paths = set(re.findall(r"(/\S+) \(0x", listed))
    # The loader has its fixed path, and finds the others in /lib.
    return {
        (path if "/ld-" in path else f"/lib/{Path(path).name}")[1:]: Path(path).read_bytes()
        for path in sorted(paths)
    }


def archive() -> Path:
    python = Path(os.path.realpath(sys.executable))
    recipe = f"{Path(__file__).read_text()}{python}{sys.version}"
    name = f"probe-image-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    return image.cached(name, lambda: image.pack([IMAGE], _files(python)))


def _files(python: Path) -> dict[str, image.Entry]:
    modules = [
        Path(file) for file in json.loads(output_of(python, "-I", "-S", "-c", _LIST_MODULES))
    ]
    native = [module for module in modules if module.suffix == ".so"]
    standard = Path(os.__file__).parent
    folder = f"usr/lib/{standard.name}"
    files: dict[str, image.Entry] = {
        "usr/bin/python3": python.read_bytes(),
        "bin/python3": "/usr/bin/python3",
        f"{folder}/lib-dynload": None,
    }
    files |= {f"{folder}/lib-dynload/{module.name}": module.read_bytes() for module in native}
    for module in (module for module in modules if module.suffix == ".py"):
        code = compile(module.read_bytes(), module.name, "exec", dont_inherit=True, optimize=2)
        # With no source beside it, a compiled module is loaded as it is.
        header = importlib.util.MAGIC_NUMBER + bytes(12)
        files[f"{folder}/{module.relative_to(standard)}c"] = header + marshal.dumps(code)
    return files | with_libraries([python, *native])
