import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[3]


def generated(folder):
    return {path.name: path.read_text() for path in folder.glob("nicbus_plugin/pb/*_pb2.py*")}


def test_the_committed_protobuf_code_is_what_the_proto_files_give(tmp_path):
    subprocess.run([sys.executable, ROOT / "proto/generate.py", tmp_path], check=True)
    assert len(generated(tmp_path)) == 2 * len(list(ROOT.glob("proto/*.proto")))
    assert generated(ROOT / "services/plugin") == generated(tmp_path), "run proto/generate.py"
