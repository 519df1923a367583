"""The BPF programs on a link: their names, and taking them off. All calls block."""

import contextlib
import ctypes
import errno
import os
import platform
import struct
from collections.abc import Collection, Iterator

from pyroute2.netlink.rtnl import RTM_DELTFILTER, RTM_GETTFILTER

from nicbus_netagent.kernel import links, netlink
from nicbus_netagent.kernel.netlink import KernelError, Netlink, attribute, integer, text, u32
from nicbus_netagent.kernel.netns import Namespace, checked, libc

# Python has no wrapper for bpf(2). Newer architectures share the generic number.
_SYSCALL = {"x86_64": 321, "ppc64le": 361, "s390x": 351}.get(platform.machine(), 280)

# linux/bpf.h
_PROG_DETACH, _PROG_BY_ID, _GET_INFO, _PROG_QUERY = 9, 13, 15, 16
_LINK_BY_ID, _NEXT_LINK, _LINK_DETACH = 30, 31, 34
TCX_HOOKS, _NETKIT_HOOKS = (46, 47), (54, 55)
_MOST_PROGRAMS = 64  # On one hook.
_QUERY = struct.Struct("=II8xQI12xQ16x")
_QUERY_COUNT = slice(24, 28)
_PROGRAM_NAME = slice(64, 80)
_XDP_LINK_INFO = struct.Struct("=I4xI4xI")  # Type, program and interface.
_LINK_TYPE_XDP = 6

_TC_HEADER = struct.Struct("=4xiIII")
_TC_HOOKS = (0xFFFFFFF2, 0xFFFFFFF3)  # clsact's ingress and egress.
FIREWALL_PRIORITY = 110  # Of the filter that nicbus itself puts on a link in a pod.
_TCA_KIND, _TCA_OPTIONS, _TCA_BPF_NAME, _TCA_CHAIN = 1, 2, 7, 11

_IFLA_XDP, _XDP_FD, _XDP_FLAGS = 43, 1, 3
_XDP_MODES = {5: 4, 6: 2, 7: 8}  # Driver, generic, offloaded: the id's attribute, and the flag.


def call(command: int, request: bytes) -> tuple[int, bytes]:
    """bpf(2): its result, and the request as the kernel left it."""
    buffer = ctypes.create_string_buffer(request, len(request))
    result: int = libc.syscall(_SYSCALL, command, buffer, len(request))
    checked(result, "bpf")
    return result, buffer.raw


@contextlib.contextmanager
def _opened(command: int, object_id: int) -> Iterator[int]:
    fd, _ = call(command, u32(object_id))
    try:
        yield fd
    finally:
        os.close(fd)


def _info(command: int, object_id: int, size: int) -> bytes:
    info = ctypes.create_string_buffer(size)
    with _opened(command, object_id) as fd:
        call(_GET_INFO, struct.pack("=IIQ", fd, size, ctypes.addressof(info)))
    return info.raw


def _attached(if_index: int, hook: int) -> list[tuple[int, int]]:
    """The ids of each program on a hook and of its BPF link, which is 0 where it has none."""
    programs, bpf_links = (ctypes.c_uint32 * _MOST_PROGRAMS)(), (ctypes.c_uint32 * _MOST_PROGRAMS)()
    request = _QUERY.pack(
        if_index, hook, ctypes.addressof(programs), _MOST_PROGRAMS, ctypes.addressof(bpf_links)
    )
    try:
        _, answer = call(_PROG_QUERY, request)
    except OSError as error:
        # No TCX before Linux 6.6; and some kernels say ENOENT for a hook that was never used.
        if error.errno in (errno.EINVAL, errno.ENOSYS, errno.E2BIG, errno.ENOENT):
            return []
        raise
    return [
        (programs[position], bpf_links[position])
        for position in range(integer(answer[_QUERY_COUNT]))
    ]


def _filters(rtnl: Netlink, if_index: int, hook: int) -> Iterator[tuple[int, dict[int, bytes]]]:
    """Each tc bpf filter's priority and protocol, as one number, and its attributes."""
    for payload in rtnl.dump(RTM_GETTFILTER, _TC_HEADER.pack(if_index, 0, hook, 0)):
        attrs = netlink.attributes(payload, _TC_HEADER.size)
        if text(attrs.get(_TCA_KIND)) == "bpf":
            yield _TC_HEADER.unpack_from(payload)[3], attrs


def tc_filter_names(ns: Namespace, if_index: int) -> list[str]:
    """The names of the link's bpf filters, sorted and distinct. A classic filter's is empty."""
    return sorted(
        {
            text(netlink.attributes(attrs[_TCA_OPTIONS]).get(_TCA_BPF_NAME))
            for hook in _TC_HOOKS
            for _, attrs in _filters(ns.route, if_index, hook)
            if _TCA_OPTIONS in attrs  # Each priority also has a heading, with no options.
        }
    )


def tcx_programs(ns: Namespace, if_index: int) -> list[tuple[int, int]]:
    """The hook and id of each TCX program on the link."""
    with ns.entered():
        return [(hook, program) for hook in TCX_HOOKS for program, _ in _attached(if_index, hook)]


def tcx_program_names(ns: Namespace, if_index: int) -> list[str]:
    """The names of the link's TCX programs, sorted and distinct."""
    names = set()
    for _, program in tcx_programs(ns, if_index):
        with contextlib.suppress(FileNotFoundError):  # Unloaded since.
            names.add(text(_info(_PROG_BY_ID, program, _PROGRAM_NAME.stop)[_PROGRAM_NAME]))
    return sorted(names)


def detach_all(ns: Namespace, if_index: int) -> None:
    """Take off tc, TCX, netkit and XDP programs. A pin stays, but holds nothing. Raises OSError."""
    link = links.get(ns.route, if_index)
    if link is None:
        raise KernelError(errno.ENODEV, f"there is no link with index {if_index}")
    _delete_filters(ns.route, if_index)
    with ns.entered():
        for hook in TCX_HOOKS + _NETKIT_HOOKS * (link.kind == "netkit"):
            empty_hook(if_index, hook)
    detach_xdp(ns.route, if_index)


def _delete_filters(rtnl: Netlink, if_index: int) -> None:
    for hook in _TC_HOOKS:
        groups = {
            (priority, attrs.get(_TCA_CHAIN, u32(0)))
            for priority, attrs in _filters(rtnl, if_index, hook)
            if priority >> 16 != FIREWALL_PRIORITY
        }
        for priority, chain in groups:
            header = _TC_HEADER.pack(if_index, 0, hook, priority)
            rtnl.request(RTM_DELTFILTER, header + attribute(_TCA_CHAIN, chain))


def empty_hook(if_index: int, hook: int, only: int | None = None) -> None:
    """Detach each program, or the one with this id. Enter the link's namespace first."""
    for program, bpf_link in _attached(if_index, hook):
        if only not in (None, program):
            continue
        with contextlib.suppress(FileNotFoundError):  # Its owner was quicker.
            if bpf_link:
                _detach_link(bpf_link)
                continue
            with _opened(_PROG_BY_ID, program) as fd:
                call(_PROG_DETACH, struct.pack("=III", if_index, fd, hook))


def _detach_link(bpf_link: int) -> None:
    with _opened(_LINK_BY_ID, bpf_link) as fd:
        call(_LINK_DETACH, u32(fd))


def xdp_programs(rtnl: Netlink, if_index: int) -> dict[int, int]:
    """The id of each XDP program on the link, by its mode."""
    xdp = netlink.attributes(links.get_attributes(rtnl, if_index).get(_IFLA_XDP, b""))
    return {mode: integer(xdp[mode]) for mode in _XDP_MODES if mode in xdp}


def detach_xdp(rtnl: Netlink, if_index: int, modes: Collection[int] = _XDP_MODES) -> None:
    programs = xdp_programs(rtnl, if_index)
    for number in programs.keys() & modes:
        none = attribute(_XDP_FD, struct.pack("=i", -1))
        mode = attribute(_XDP_FLAGS, u32(_XDP_MODES[number]))
        try:
            links.set_attribute(rtnl, if_index, _IFLA_XDP | netlink.NESTED, none + mode)
        except KernelError as error:
            if error.errno != errno.EBUSY:  # Which means that a BPF link holds it.
                raise
            _detach_link(_find_xdp_link(if_index, programs[number]))


def _bpf_links() -> Iterator[int]:
    last = 0
    with contextlib.suppress(FileNotFoundError):
        while True:
            last = integer(call(_NEXT_LINK, struct.pack("=II", last, 0))[1][4:])
            yield last


def _find_xdp_link(if_index: int, program: int) -> int:
    matching = []
    for bpf_link in _bpf_links():
        with contextlib.suppress(FileNotFoundError, BlockingIOError):  # Going, or being made.
            info = _XDP_LINK_INFO.unpack(_info(_LINK_BY_ID, bpf_link, _XDP_LINK_INFO.size))
            if info == (_LINK_TYPE_XDP, program, if_index):
                matching.append(bpf_link)
    if len(matching) != 1:
        # A BPF link does not say which namespace its index belongs to: a guess could hit the host.
        raise KernelError(
            errno.EBUSY,
            f"XDP program {program} is held by a BPF link, and {len(matching)} links match it: "
            "detach it with the tool that attached it",
        )
    return matching[0]
