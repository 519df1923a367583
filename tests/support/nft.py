"""What a workload with NET_ADMIN can do to its pod's filters. The lab has no `nft`.

As a script, in a pod: `flush` is `nft flush ruleset`, `tables` lists them, and `add` makes one.
"""

import socket
import struct
import sys

_NEW_TABLE, _GET_TABLE, _DELETE_TABLE = 0xA00, 0xA01, 0xA02


def _message(kind, flags, body):
    return struct.pack("=IHHII", 16 + len(body), kind, flags | 1, 1, 0) + body


def _commit(sock, kind, body):
    batch = b"\0\0\0\x0a"
    sock.send(_message(16, 0, batch) + _message(kind, 4, body) + _message(17, 0, batch))
    assert sock.recv(4096)[16:20] == bytes(4)


def _tables(sock):
    sock.send(_message(_GET_TABLE, 0x300, bytes(4)))
    while True:
        data = sock.recv(65536)
        while data:
            size, kind = struct.unpack_from("=IH", data)
            if kind != _NEW_TABLE:
                return
            family = {1: "inet", 5: "netdev"}[data[16]]
            yield f"{family}/{data[24:size].partition(bytes(1))[0].decode()}"
            data = data[size:]


def run(net, command):
    return net.run(sys.executable, "-SP", __file__, command).split()


if __name__ == "__main__":
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 12) as netfilter:
        if sys.argv[1] == "flush":
            _commit(netfilter, _DELETE_TABLE, bytes(4))
        elif sys.argv[1] == "add":
            _commit(netfilter, _NEW_TABLE, b"\x01\0\0\0" + struct.pack("=HH", 8, 1) + b"own\0")
        else:
            print(*sorted(_tables(netfilter)))
