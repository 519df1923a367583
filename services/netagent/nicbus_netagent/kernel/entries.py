"""Addresses, routes, rules and neighbours are kept as the kernel's own messages.

Sending back what the kernel sent restores every attribute, those that nicbus has never heard of
included, and the format is the kernel's ABI, so any release can read it from the journal.
"""

import errno
import ipaddress
import socket
from collections.abc import Mapping

from nicbus_netagent.kernel.netlink import KernelError, Netlink, attribute, walk

IP = ipaddress.IPv4Address | ipaddress.IPv6Address
FAMILIES = (socket.AF_INET, socket.AF_INET6)
GATEWAY_OUT_OF_REACH = (errno.ENETUNREACH, errno.EHOSTUNREACH)


def family_of(address: str) -> int:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def edit(payload: bytes, header_size: int, changes: Mapping[int, bytes | None]) -> bytes:
    """The message with these attributes replaced, or removed where the value is None."""
    kept = [
        (number, value) for number, value in walk(payload, header_size) if number not in changes
    ]
    added = [(number, value) for number, value in changes.items() if value is not None]
    return payload[:header_size] + b"".join(attribute(*pair) for pair in (*kept, *added))


def dump_each_family(rtnl: Netlink, kind: int, request_after_family: bytes) -> list[bytes]:
    # A kernel booted without IPv6 answers for it with every other family's entries.
    payloads: list[bytes] = []
    for family in FAMILIES:
        try:
            answers = rtnl.dump(kind, bytes([family]) + request_after_family)
        except KernelError as error:
            if error.errno not in (errno.EAFNOSUPPORT, errno.EOPNOTSUPP):
                raise
        else:
            payloads += (answer for answer in answers if answer[0] == family)
    return payloads


def add_once(rtnl: Netlink, kind: int, payload: bytes, flags: int) -> bool:
    """False where it was there already."""
    try:
        rtnl.request(kind, payload, flags)
    except KernelError as error:
        if error.errno != errno.EEXIST:
            raise
        return False
    return True
