"""Real packets between a test's network namespaces, each given by its path.

This file uses only the standard library, since in the guest it runs as a script.
"""

import contextlib
import ctypes
import errno
import json
import mmap
import os
import select
import socket
import struct
import sys
import time

_libc = ctypes.CDLL(None, use_errno=True)
_SOL_PACKET, _QDISC_BYPASS = 263, 20
_AF_XDP, _SOL_XDP, _TX_RING_OFFSET = 44, 283, 0x80000000
_TX_RING, _UMEM, _FILL_RING, _COMPLETION_RING = 3, 4, 5, 6
_PATIENCE_S, _ROUND_S = 30, 0.1
_TAG = b"\x03\x00\x00\x00\x07"  # A multicast MAC, whose last byte numbers a frame.


@contextlib.contextmanager
def _entered(path):
    with open("/proc/thread-self/ns/net") as home, open(path) as netns:
        assert _libc.setns(netns.fileno(), 0) == 0, os.strerror(ctypes.get_errno())
        try:
            yield
        finally:
            _libc.setns(home.fileno(), 0)


def open_socket(path, *kind):
    with _entered(path):
        sock = socket.socket(*kind)
    sock.setblocking(False)
    return sock


def frames_that_leave(sender, link, receiver, port, frames, protocol=0, bypass=False, mark=0):
    """The names of the frames, sent by a packet socket, that get to `port`.

    `frames` has each in hex, less its destination. The last must pass, and ends the wait.
    """
    names, arrived = list(frames), set()
    kind = socket.AF_PACKET, socket.SOCK_RAW, 0
    with open_socket(sender, *kind) as out, open_socket(receiver, *kind) as tap:
        tap.bind((port, 3))
        out.setsockopt(_SOL_PACKET, _QDISC_BYPASS, int(bypass))
        out.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, mark)
        deadline = time.monotonic() + _PATIENCE_S
        while names[-1] not in arrived and time.monotonic() < deadline:
            for number, frame in enumerate(frames.values()):
                with contextlib.suppress(OSError):  # A filter's drop is ENOBUFS.
                    out.sendto(_TAG + bytes([number]) + bytes.fromhex(frame), (link, protocol))
            while select.select([tap], [], [], _ROUND_S)[0]:
                if (frame := tap.recv(2048)).startswith(_TAG):
                    arrived.add(names[frame[5]])
    return [name for name in names if name in arrived]


class XdpSocket(socket.socket):
    """Bound to a queue of a link, as a workload's would be. Raises OSError."""

    def __init__(self, path, link, queue=0):
        with _entered(path):
            super().__init__(_AF_XDP, socket.SOCK_RAW)
            address = struct.pack("=HHII4x", _AF_XDP, 0, socket.if_nametoindex(link), queue)
        self._memory = mmap.mmap(-1, mmap.PAGESIZE)
        start = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        self.setsockopt(_SOL_XDP, _UMEM, struct.pack("=QQII", start, mmap.PAGESIZE, 2048, 0))
        for ring in (_FILL_RING, _COMPLETION_RING, _TX_RING):
            self.setsockopt(_SOL_XDP, ring, 1)
        if _libc.bind(self.fileno(), address, len(address)):
            code = ctypes.get_errno()
            self.close()
            raise OSError(code, os.strerror(code))

    def send_its_one_frame(self, frame):
        producer, _, descriptor = struct.unpack_from("=3Q", self.getsockopt(_SOL_XDP, 1, 128), 32)
        self._memory[: len(frame)] = frame
        with mmap.mmap(self.fileno(), descriptor + 16, offset=_TX_RING_OFFSET) as ring:
            struct.pack_into("=QII", ring, descriptor, 0, len(frame), 0)
            struct.pack_into("=I", ring, producer, 1)
            with contextlib.suppress(OSError):  # It was dropped.
                self.send(b"", socket.MSG_DONTWAIT)


def free_queues(path, link):
    """The link's queues to which an AF_XDP socket can be bound."""
    free = []
    for queue in range(1024):
        try:
            XdpSocket(path, link, queue).close()
            free.append(queue)
        except OSError as error:
            if error.errno == errno.EINVAL and queue:
                break
            if error.errno != errno.EBUSY:
                raise
    return free


def leaves_by_xdp(sender, link, receiver, port, frame, wait_s=_PATIENCE_S):
    """Whether the frame, in hex and less its destination, gets to `port` by an AF_XDP socket."""
    with open_socket(receiver, socket.AF_PACKET, socket.SOCK_RAW, 0) as tap:
        tap.bind((port, 3))
        with XdpSocket(sender, link) as out:
            out.send_its_one_frame(_TAG + b"\0" + bytes.fromhex(frame))
        deadline = time.monotonic() + wait_s
        while select.select([tap], [], [], max(deadline - time.monotonic(), 0))[0]:
            if tap.recv(2048).startswith(_TAG):
                return True
    return False


class _Flow:
    """A client that says hello, and a server that answers."""

    def __init__(
        self, stack, vrfs, client, server, protocol, address, port, source="", source_port=0
    ):
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self.is_tcp, self.target, self.result = protocol == "TCP", (address, port), "blocked"
        kind = socket.SOCK_STREAM if self.is_tcp else socket.SOCK_DGRAM
        self.client = stack.enter_context(open_socket(client, family, kind))
        self.server = stack.enter_context(open_socket(server, family, kind))
        ends = (self.client, client, (source, source_port)), (self.server, server, self.target)
        for sock, netns, end in ends:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            if vrf := vrfs.get(netns):
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, vrf.encode())
            sock.bind(end)
        if self.is_tcp:
            self.server.listen()

    def send(self):
        with contextlib.suppress(OSError):
            if self.is_tcp:
                self.client.connect(self.target)
            else:
                self.client.sendto(b"hello", self.target)

    def look(self):
        with contextlib.suppress(OSError):
            if self.is_tcp:
                self.server.accept()[0].close()
                self.result = "answered"
                return
            data, sender = self.server.recvfrom(64)
            self.result = "answered" if self.result == "answered" else "unanswered"
            self.server.sendto(data, sender)
        with contextlib.suppress(OSError):
            if not self.is_tcp and self.client.recv(64):
                self.result = "answered"


def try_flows(flows, awaited, vrfs):
    """What became of each flow, a little after those that are `awaited` have been answered.

    `vrfs` has, by a namespace, the VRF in which its sockets are.
    """
    with contextlib.ExitStack() as stack:
        tried = {name: _Flow(stack, vrfs, *flow) for name, flow in flows.items()}
        deadline, rounds_left = time.monotonic() + _PATIENCE_S, 3
        while rounds_left and time.monotonic() < deadline:
            for flow in tried.values():
                flow.send()
            time.sleep(_ROUND_S / 10)
            for flow in tried.values():
                flow.look()
            rounds_left -= all(tried[name].result == "answered" for name in awaited)
    return {name: flow.result for name, flow in tried.items()}


if __name__ == "__main__":
    function, arguments, options = json.load(sys.stdin)
    json.dump(globals()[function](*arguments, **options), sys.stdout)
