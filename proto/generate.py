"""Regenerates services/plugin/nicbus_plugin/pb/ from the .proto files beside this script.

Usage: python proto/generate.py [FOLDER], where FOLDER stands in for services/plugin.
"""

import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
PACKAGE = "nicbus_plugin/pb"


def generate(root: Path) -> None:
    typer = Path(sys.executable).with_name("protoc-gen-mypy")
    command = [
        *(sys.executable, "-m", "grpc_tools.protoc"),
        f"--proto_path={PACKAGE}={HERE}",
        f"--plugin=protoc-gen-mypy={typer}",
        f"--python_out={root}",
        f"--mypy_out=quiet:{root}",
        *(f"{PACKAGE}/{path.name}" for path in sorted(HERE.glob("*.proto"))),
    ]
    subprocess.run(command, check=True)


if __name__ == "__main__":
    generate(Path(sys.argv[1]) if sys.argv[1:] else HERE.parent / "services" / "plugin")
