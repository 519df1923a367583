"""Both ends of `nicbus lab exec` for a guest.

The client sends one line of JSON and then the command's input. It gets frames of a descriptor's
number and bytes for it, and last a frame for descriptor 0 with the exit status.
"""

import json
import os
import pty
import select
import signal
import socket
import struct
import subprocess
import sys
import termios
import tty
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress

from nicbus_lab.errors import LabError
from nicbus_lab.guest_channel import in_background

SOCKET = "/run/exec.sock"  # On the machine that QEMU runs on.
_HEADER = struct.Struct("!BI")
_READ_BYTES = 65536
_ALIVE_S = 2.0  # An empty frame this often shows whether the client is still there.


def serve(sock: socket.socket) -> None:
    with sock, sock.makefile("rb", buffering=0) as stream, ExitStack() as stack:
        request = json.loads(stream.readline())
        argv = ["env", f"--chdir={request['cwd']}", *request["env"], *request["argv"]]
        if request["terminal"]:
            stdin, theirs = pty.openpty()
            termios.tcsetwinsize(stdin, request["terminal"])
            outputs, ends = {os.dup(stdin): 1}, [theirs, os.dup(theirs), os.dup(theirs)]
            argv = ["setsid", "--ctty", *argv]
        else:
            (their_in, stdin), (out, their_out), (err, their_err) = (os.pipe() for _ in range(3))
            outputs, ends = {out: 1, err: 2}, [their_in, their_out, their_err]
            argv = ["setsid", *argv]
        process = subprocess.Popen(argv, stdin=ends[0], stdout=ends[1], stderr=ends[2])
        for fd in ends:
            os.close(fd)
        for fd in outputs:
            stack.callback(os.close, fd)
        in_background(_feed, sock.dup(), stdin)
        try:
            _send_output(sock, outputs, process)
        except OSError:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGHUP)
            process.wait()


def _feed(sock: socket.socket, fd: int) -> None:
    with suppress(OSError), sock, open(fd, "wb") as stdin:
        while data := sock.recv(_READ_BYTES):
            stdin.write(data)
            stdin.flush()


def _send_output(
    sock: socket.socket, outputs: Mapping[int, int], process: subprocess.Popen[bytes]
) -> None:
    def send(number: int, data: bytes) -> None:
        sock.sendall(_HEADER.pack(number, len(data)) + data)

    waiting = set(outputs)
    while waiting:
        if not (ready := select.select(waiting, [], [], _ALIVE_S)[0]):
            if process.poll() is not None:  # It has left a child behind.
                break
            send(1, b"")
        for fd in ready:
            data = b""
            with suppress(OSError):  # A terminal ends with EIO.
                data = os.read(fd, _READ_BYTES)
            send(outputs[fd], data) if data else waiting.remove(fd)
    status = process.wait()
    send(0, bytes([status if status >= 0 else 128 - status]))


def run(path: str, argv: Sequence[str], env: Mapping[str, str]) -> int:
    """Run a command in the guest, on this process's standard streams. Returns its exit status."""
    is_terminal = sys.stdin.isatty() and sys.stdout.isatty()
    request = {
        "argv": list(argv),
        "env": [f"{name}={value}" for name, value in env.items()],
        "cwd": os.getcwd(),
        "terminal": is_terminal and termios.tcgetwinsize(1),
    }
    with socket.socket(socket.AF_UNIX) as sock, ExitStack() as stack:
        sock.connect(path)
        sock.sendall(json.dumps(request).encode() + b"\n")
        if is_terminal:
            stack.callback(termios.tcsetattr, 0, termios.TCSADRAIN, termios.tcgetattr(0))
            tty.setraw(0)
        in_background(_send_input, sock)
        stream = stack.enter_context(sock.makefile("rb"))
        while len(header := stream.read(_HEADER.size)) == _HEADER.size:
            number, size = _HEADER.unpack(header)
            if not number:
                return stream.read(size)[0]
            output = (sys.stdout if number == 1 else sys.stderr).buffer
            output.write(stream.read(size))
            output.flush()
    raise LabError("the guest has stopped")


def _send_input(sock: socket.socket) -> None:
    with suppress(OSError):
        while data := os.read(0, _READ_BYTES):
            sock.sendall(data)
        sock.shutdown(socket.SHUT_WR)
