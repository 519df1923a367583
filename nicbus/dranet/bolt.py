"""Reads a bbolt file: B+trees of pages, in the byte order of the machine that wrote them.

Pages are read one at a time with pread. A mapping would end the process if the file shrank.
"""

import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

MAGIC = 0xED0CDAED
VERSION = 2
PAGE_SIZES = tuple(2**power for power in range(10, 17))
MAX_NODE_BYTES = 16 << 20
MAX_DEPTH = 32

BRANCH, LEAF = 0x01, 0x02
IS_BUCKET = 0x01

PAGE = struct.Struct("=QHHI")  # Id, kind, elements, further pages.
# Magic, version, page size, flags, root page, sequence, free list, pages in use, transaction.
META = struct.Struct("=IIIIQQQQQ")
CHECKSUM = struct.Struct("=Q")
BRANCH_ELEMENT = struct.Struct("=IIQ")  # The key's offset from the element, its size, the child.
LEAF_ELEMENT = struct.Struct("=IIII")  # Flags, the key's offset, its size, the value's size.
BUCKET = struct.Struct("=QQ")  # Root page and sequence. With root 0, the only page follows.


class Damaged(ValueError):
    pass


class _Meta(NamedTuple):
    transaction: int
    page_size: int
    root: int
    pages: int


class Bucket:
    def __init__(self, file: int, meta: _Meta, root: int, inline: bytes = b"") -> None:
        self._file, self._meta, self._root, self._inline = file, meta, root, inline

    def bucket(self, name: bytes) -> "Bucket | None":
        for flags, key, value in self._elements():
            if key == name and flags & IS_BUCKET:
                root, _ = _unpack(BUCKET, value, 0)
                return Bucket(self._file, self._meta, root, value[BUCKET.size :])
        return None

    def values(self) -> dict[bytes, bytes]:
        return {key: value for flags, key, value in self._elements() if not flags & IS_BUCKET}

    def _elements(self) -> Iterator[tuple[int, bytes, bytes]]:
        seen: set[int] = set()
        return self._walk(self._page(self._root, seen) if self._root else self._inline, seen, 0)

    def _walk(self, page: bytes, seen: set[int], depth: int) -> Iterator[tuple[int, bytes, bytes]]:
        number, kind, count, _ = _unpack(PAGE, page, 0)
        if kind not in (BRANCH, LEAF) or depth > MAX_DEPTH:
            raise Damaged(f"page {number} is not part of a tree")
        for at in range(PAGE.size, PAGE.size + count * LEAF_ELEMENT.size, LEAF_ELEMENT.size):
            if kind == BRANCH:
                _, _, child = _unpack(BRANCH_ELEMENT, page, at)
                yield from self._walk(self._page(child, seen), seen, depth + 1)
                continue
            flags, offset, key_size, value_size = _unpack(LEAF_ELEMENT, page, at)
            value_at = at + offset + key_size
            if value_at + value_size > len(page):
                raise Damaged(f"a value runs past the end of page {number}")
            yield flags, page[at + offset : value_at], page[value_at : value_at + value_size]

    def _page(self, number: int, seen: set[int]) -> bytes:
        size = self._meta.page_size
        if number in seen or not 2 <= number < self._meta.pages:
            raise Damaged(f"a tree leads to page {number}, which can't be part of it")
        seen.add(number)
        own_number, _, _, further = _unpack(PAGE, os.pread(self._file, PAGE.size, number * size), 0)
        if own_number != number or (1 + further) * size > MAX_NODE_BYTES:
            raise Damaged(f"page {number} has a wrong header")
        return os.pread(self._file, (1 + further) * size, number * size)


def open_root(file: int) -> Bucket:
    """The top bucket as of the last whole transaction. Raises Damaged, as its methods do."""
    # Commits alternate between pages 0 and 1, so a torn write spoils only one of them.
    first = _meta_at(file, 0)
    seconds = (_meta_at(file, size) for size in ([first.page_size] if first else PAGE_SIZES))
    metas = [meta for meta in (first, *seconds) if meta]
    if not metas:
        raise Damaged("it has no valid bbolt header")
    meta = max(metas)
    if meta.pages * meta.page_size > os.fstat(file).st_size:
        raise Damaged("it is cut short")
    return Bucket(file, meta, meta.root)


def _meta_at(file: int, offset: int) -> _Meta | None:
    raw = os.pread(file, META.size + CHECKSUM.size, offset + PAGE.size)
    if raw[META.size :] != CHECKSUM.pack(checksum(raw[: META.size])):
        return None
    magic, version, page_size, _, root, _, _, pages, transaction = META.unpack_from(raw)
    if (magic, version) != (MAGIC, VERSION) or page_size not in PAGE_SIZES:
        return None
    return _Meta(transaction, page_size, root, pages)


def checksum(data: bytes) -> int:
    """64-bit FNV-1a."""
    digest = 0xCBF29CE484222325
    for byte in data:
        digest = (digest ^ byte) * 0x100000001B3 & 0xFFFFFFFFFFFFFFFF
    return digest


def _unpack(layout: struct.Struct, data: bytes, at: int) -> tuple[int, ...]:
    if at + layout.size > len(data):
        raise Damaged("a page is cut short")
    return layout.unpack_from(data, at)
