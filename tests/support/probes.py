"""Real connections between network namespaces, many at a time."""

import contextlib
import itertools
import selectors
import socket
import struct

FAMILIES = (socket.AF_INET, socket.AF_INET6)
QUIET_S = 0.1


def _crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0x82F63B78 * (crc & 1))
    return crc ^ 0xFFFFFFFF


def _sctp_init(serial, port):
    """The packet that opens an association. The kernel needs no SCTP sockets to filter it."""
    header = struct.pack("!HHI", 1024 + serial % 60000, port, 0)
    chunk = struct.pack("!BBHIIHHI", 1, 0, 20, serial, 65535, 1, 1, 1)
    return header + struct.pack("<I", _crc32c(header + bytes(4) + chunk)) + chunk


class Probes(contextlib.ExitStack):
    def __init__(self):
        super().__init__()
        self._selector = self.enter_context(selectors.DefaultSelector())
        self._serials = itertools.count(1)

    def _open(self, stack, role, *kind, events=selectors.EVENT_READ):
        opened = stack.enter_context(socket.socket(*kind))
        opened.setblocking(False)
        self._selector.register(opened, events, role)
        stack.callback(self._unregister, opened)
        return opened

    def _unregister(self, opened):
        with contextlib.suppress(KeyError):
            self._selector.unregister(opened)

    def listen(self, net, ports):
        with net.entered():
            for port in ports:
                server = self._open(self, ("accept", 0), socket.AF_INET6, socket.SOCK_STREAM)
                server.bind(("::", port))
                server.listen(1024)
                self._open(self, ("echo", 0), socket.AF_INET6, socket.SOCK_DGRAM).bind(("::", port))
            for family in FAMILIES:
                self._open(self, ("sctp", 0), family, socket.SOCK_RAW, socket.IPPROTO_SCTP)

    def attempt(self, wanted):
        """Takes tuples of the sender's namespace, an address, a protocol and a port.

        Says of each whether it got there, and whether it was answered. SCTP has no answer here.
        """
        serials, arrived, answered = [], set(), set()
        with contextlib.ExitStack() as clients:
            for net, group in itertools.groupby(wanted, key=lambda probe: probe[0]):
                with net.entered():
                    serials += [self._send(clients, *probe[1:]) for probe in group]
                self._take(0, arrived, answered)
            while self._take(QUIET_S, arrived, answered):
                pass
        return [(serial in arrived, serial in answered) for serial in serials]

    def connects(self, net, address, port):
        return self.attempt([(net, address, "TCP", port)]) == [(True, True)]

    def _send(self, clients, address, protocol, port):
        serial, family = next(self._serials), FAMILIES[":" in address]
        with contextlib.suppress(OSError):  # A rule of the sender's may refuse it at once.
            if protocol == "TCP":
                role, events = ("connect", serial), selectors.EVENT_WRITE
                client = self._open(clients, role, family, socket.SOCK_STREAM, events=events)
                client.connect_ex((address, port))
            elif protocol == "UDP":
                client = self._open(clients, ("reply", serial), family, socket.SOCK_DGRAM)
                client.sendto(struct.pack("!I", serial), (address, port))
            else:
                with socket.socket(family, socket.SOCK_RAW, socket.IPPROTO_SCTP) as client:
                    client.sendto(_sctp_init(serial, port), (address, 0))
        return serial

    def _take(self, timeout_s, arrived, answered):
        ready = self._selector.select(timeout_s)
        for key, _ in ready:
            (role, serial), opened = key.data, key.fileobj
            if role == "connect":
                self._unregister(opened)
                with contextlib.suppress(OSError):
                    opened.getpeername()
                    arrived.add(serial)
                    answered.add(serial)
            else:
                self._drain(role, serial, opened, arrived, answered)
        return ready

    @staticmethod
    def _drain(role, serial, opened, arrived, answered):
        with contextlib.suppress(OSError):
            while role == "accept":
                opened.accept()[0].close()
            while True:
                data, sender = opened.recvfrom(2048)
                if role == "reply":
                    answered.add(serial)
                elif role == "echo":
                    arrived.add(int.from_bytes(data))
                    opened.sendto(data, sender)
                elif data[-20] == 1:
                    arrived.add(int.from_bytes(data[-16:-12]))
                    answered.add(int.from_bytes(data[-16:-12]))
