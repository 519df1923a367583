"""An AF_XDP socket that neither sends nor receives, and only occupies a queue of a link."""

import ctypes
import functools
import mmap
import socket
import struct

from nicbus_netagent.kernel.netns import checked, libc

# linux/if_xdp.h
_AF_XDP, _SOL_XDP = 44, 283
_RX_RING, _UMEM_REG, _FILL_RING, _COMPLETION_RING = 2, 4, 5, 6
_COPY = 2  # The driver is not told of such a socket, so its queue works as before.
_UMEM = struct.Struct("=QQII")
_ADDRESS = struct.Struct("=HHII4x")


@functools.cache
def _page() -> ctypes.c_char:
    """The kernel wants memory for frames. None is ever written, so all sockets name one page."""
    return ctypes.c_char.from_buffer(mmap.mmap(-1, mmap.PAGESIZE))


def occupy(index: int, queue: int) -> socket.socket:
    """Bind to a queue of a link in this thread's namespace.

    Raises OSError: EBUSY if the queue has a socket, EINVAL if the link has no such queue, and
    EAFNOSUPPORT if the kernel has no AF_XDP.
    """
    sock = socket.socket(_AF_XDP, socket.SOCK_RAW)
    try:
        memory = _UMEM.pack(ctypes.addressof(_page()), mmap.PAGESIZE, mmap.PAGESIZE, 0)
        sock.setsockopt(_SOL_XDP, _UMEM_REG, memory)
        for ring in (_FILL_RING, _COMPLETION_RING, _RX_RING):
            sock.setsockopt(_SOL_XDP, ring, 1)
        address = _ADDRESS.pack(_AF_XDP, _COPY, index, queue)
        checked(libc.bind(sock.fileno(), address, len(address)), f"AF_XDP on queue {queue}")
    except OSError:
        sock.close()
        raise
    return sock


def has_lost_its_link(sock: socket.socket) -> bool:
    """The kernel unbinds it when the link is deleted or leaves the namespace, and says so once."""
    return bool(sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))
