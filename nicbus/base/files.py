"""Writing a file so that a reader sees the old content or the new, never a part."""

import os
from pathlib import Path


def replace_file(path: Path, content: bytes, mode: int = 0o644) -> None:
    """Its folder is made if need be."""
    # Beside its target, since a rename can't cross file systems, and under an extension that
    # those who watch the folder pass over.
    folder, name = os.path.split(path)
    draft, flags = os.path.join(folder, f".{name}.tmp"), os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    try:
        fd = os.open(draft, flags, mode)
    except FileNotFoundError:
        os.makedirs(folder, exist_ok=True)
        fd = os.open(draft, flags, mode)
    try:
        os.fchmod(fd, mode)
        while content:
            content = content[os.write(fd, content) :]
    finally:
        os.close(fd)
    os.replace(draft, path)
