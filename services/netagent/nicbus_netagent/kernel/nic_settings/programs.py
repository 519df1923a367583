"""XDP and TCX programs, which stay on a link when it moves."""

import errno

from nicbus_netagent.kernel import bpf
from nicbus_netagent.kernel.netlink import KernelError, integer, u32
from nicbus_netagent.kernel.nic_settings.nic import Group, Nic, Values


def _read(nic: Nic) -> Values:
    xdp = bpf.xdp_programs(nic.ns.route, nic.index)
    programs = {f"XDP program {program}": u32(mode) for mode, program in xdp.items()}
    for hook, program in bpf.tcx_programs(nic.ns, nic.index):
        side = "ingress" if hook == bpf.TCX_HOOKS[0] else "egress"
        programs[f"TCX {side} program {program}"] = u32(hook)
    return programs


def _write(nic: Nic, name: str, saved: bytes, present: bytes) -> None:
    if saved:  # Its owner may hold it by a BPF link, which nobody else can attach again.
        raise KernelError(errno.ENOENT, "it was detached, and only its owner can attach it")
    if name.startswith("XDP"):
        bpf.detach_xdp(nic.ns.route, nic.index, modes=[integer(present)])
    else:
        with nic.ns.entered():
            bpf.empty_hook(nic.index, integer(present), only=int(name.rpartition(" ")[2]))


ATTACHED = Group("programs", _read, _write, is_list=True)
