"""Runs in the guest, and does what the host asks over the serial port."""

import json
import os
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from nicbus_lab import guest_exec
from nicbus_lab.guest_channel import Channel, in_background

PORT = "/dev/vport0p1"
Request = dict[str, Any]
Reply = Callable[[object], None]


def run(request: Request, reply: Reply) -> None:
    try:
        done = subprocess.run(
            ["env", *request["env"], *request["argv"]],
            input=request["stdin"],
            capture_output=True,
            timeout=request["timeout_s"],
            errors="replace",
        )
    except subprocess.TimeoutExpired:
        reply(None)
    else:
        reply([done.returncode, done.stdout, done.stderr])


def spawn(request: Request, reply: Reply) -> None:
    with open(request["log"], "ab") as log:
        process = subprocess.Popen(
            ["env", *request["env"], *request["argv"]],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    reply(process.pid)
    reply(process.wait())


def kill(request: Request, reply: Reply) -> None:
    with suppress(ProcessLookupError):
        os.kill(request["pid"], request["signal"])
    reply(None)


def set_clock(request: Request, reply: Reply) -> None:
    time.clock_settime(time.CLOCK_REALTIME, request["now"])
    reply(None)


JOBS = {"run": run, "spawn": spawn, "kill": kill, "set_clock": set_clock}


def work(request: Request, sock: socket.socket) -> None:
    with sock:
        JOBS[request["job"]](request, lambda value: sock.sendall(f"{json.dumps(value)}\n".encode()))


def accept(payload: bytes) -> socket.socket:
    request = json.loads(payload)
    if request["job"] == "connect":
        sock = socket.socket()
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.connect_ex(("127.0.0.1", request["port"]))  # if refused, the stream just ends
        return sock
    ours, theirs = socket.socketpair()
    if request["job"] == "exec":
        in_background(guest_exec.serve, theirs)
    else:
        in_background(work, request, theirs)
    return ours


def main() -> None:
    fd = os.open(PORT, os.O_RDWR)  # it can be opened only once
    with open(fd, "rb") as reader, open(fd, "wb", closefd=False) as writer:
        writer.write(b"ready\n")
        writer.flush()
        Channel(reader, writer).serve(accept)


if __name__ == "__main__":
    main()
