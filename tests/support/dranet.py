"""Writes a state file as DraNet leaves it, in bbolt's format. Shares no code with the reader."""

import json
import struct


def record(claim, host_name, config=None, *, namespace="default", attributes=None, rdma_device=""):
    """One device's record. `config` is the pod's side, with all that the pod inherited."""
    config = config or {}
    typed = {str: "string", int: "int", bool: "bool"}
    return {
        "claim": {"Namespace": namespace, "Name": claim},
        "deviceSnapshot": {
            "name": host_name,
            "attributes": {k: {typed[type(v)]: v} for k, v in (attributes or {}).items()},
        },
        "networkInterfaceConfigInHost": {"interface": {"name": host_name}},
        "networkInterfaceConfigInPod": {
            **config,
            "interface": {"name": host_name, **config.get("interface", {})},
        },
        "rdmaDevice": {"linkDev": rdma_device} if rdma_device else {},
    }


def state_file(pods, page_size=4096):
    """The file's bytes for {pod UID: {device name: record}}."""
    buckets = {
        uid: {"device_configs": {name: json.dumps(one).encode() for name, one in devices.items()}}
        for uid, devices in pods.items()
    }
    return bolt_file({"pod_configs": buckets}, page_size)


def bolt_file(top, page_size=4096):
    """Dicts become buckets and bytes values. Page 0 is the older commit, of an empty database."""
    file = _File(page_size)
    empty = file.add(_page(_LEAF, []))
    root = file.tree(file.elements(top))
    metas = file.meta(0, empty) + file.meta(1, root)
    return metas + bytes(file.body)


_BRANCH, _LEAF, _META, _FREELIST = 0x01, 0x02, 0x04, 0x10
_FANOUT = 8  # Far below bbolt's, so that a few hundred keys make a tree of three levels.


def _page(kind, elements):
    """Leaf elements are (flags, key, value), and branch elements (key, child page)."""
    heads, data = b"", b""
    for index, element in enumerate(elements):
        offset = 16 * (len(elements) - index) + len(data)
        if kind == _LEAF:
            flags, key, value = element
            heads += struct.pack("=IIII", flags, offset, len(key), len(value))
            data += key + value
        else:
            key, child = element
            heads += struct.pack("=IIQ", offset, len(key), child)
            data += key
    return struct.pack("=QHHI", 0, kind, len(elements), 0) + heads + data


def _groups(items):
    return [items[at : at + _FANOUT] for at in range(0, len(items), _FANOUT)]


class _File:
    def __init__(self, page_size):
        self.size, self.body = page_size, bytearray()
        self.freelist = self.add(_page(_FREELIST, []))

    @property
    def pages(self):
        return 2 + len(self.body) // self.size

    def add(self, page):
        number, further = self.pages, (len(page) - 1) // self.size
        head = struct.pack("=Q", number) + page[8:12] + struct.pack("=I", further)
        self.body += (head + page[16:]).ljust((1 + further) * self.size, b"\0")
        return number

    def elements(self, bucket):
        return [
            (1, key.encode(), self.bucket(value))
            if isinstance(value, dict)
            else (0, key.encode(), value)
            for key, value in sorted(bucket.items())
        ]

    def bucket(self, bucket):
        elements = self.elements(bucket)
        page = _page(_LEAF, elements)
        if len(page) <= self.size // 4 and not any(flags for flags, _, _ in elements):
            return struct.pack("=QQ", 0, 0) + page
        return struct.pack("=QQ", self.tree(elements), 0)

    def tree(self, elements):
        if not elements:
            return self.add(_page(_LEAF, []))
        level = [(group[0][1], self.add(_page(_LEAF, group))) for group in _groups(elements)]
        while len(level) > 1:
            level = [(group[0][0], self.add(_page(_BRANCH, group))) for group in _groups(level)]
        return level[0][1]

    def meta(self, number, root):
        head = struct.pack("=IIII", 0xED0CDAED, 2, self.size, 0)
        fields = head + struct.pack("=QQQQQ", root, 0, self.freelist, self.pages, number)
        digest = 14695981039346656037
        for byte in fields:
            digest = (digest ^ byte) * 1099511628211 % 2**64
        page = struct.pack("=QHHI", number, _META, 0, 0) + fields + struct.pack("=Q", digest)
        return page.ljust(self.size, b"\0")
