"""Runs `nicbus` with stand-ins for NIC drivers, each as Linux 6.12's source has it behave.

`Driver(machine, command=DRIVERS)` makes a veth of one of these link groups act as that hardware.
They replace netagent's calls at the netlink and sysfs boundary; the links and moves are real.
"""

import errno
import sys
import threading
from pathlib import Path

from msgspec.structs import replace

DRIVERS = (sys.executable, "-P", __file__)
IAVF, IPOIB, NETVSC, NETVSC_VF = 1, 2, 3, 4
ADDRESSES = {IAVF: "0000:3b:02.0", IPOIB: "0000:5e:00.0", NETVSC_VF: "0001:00:02.0"}
NETVSC_INDEX = 77
GUID = "0c:42:a1:03:00:16:05:4c"
FORBIDDEN_MAC = "02:00:00:00:00:66"
LINK_AFTER_S = 3


def _as_hardware(link):
    if link.group not in (IAVF, IPOIB, NETVSC, NETVSC_VF):
        return link
    link = replace(link, kind="", parent=0, parent_is_elsewhere=False, parent_netns_id=0)
    link = replace(link, bus_address=ADDRESSES.get(link.group, "f8615163-vmbus"))
    if link.group == IPOIB:  # Each new link has another queue pair's number.
        mac = f"00:00:00:{link.mac[-2:]}:fe:80:00:00:00:00:00:00:{GUID}"
        return replace(link, kind="ipoib", type=32, mac=mac, permanent_mac=mac)
    return replace(link, master=NETVSC_INDEX) if link.group == NETVSC_VF else link


def _install(sysfs):
    from nicbus_netagent.kernel import links, rdma, vfio
    from nicbus_netagent.kernel.netlink import KernelError
    from nicbus_netagent.kernel.netns import Namespace

    parse, dump, move = links.parse, links.dump, links.move
    links.parse = lambda payload: _as_hardware(parse(payload))
    links.dump = lambda route, master=0, **more: [
        link for link in dump(route, **more) if master in (0, link.master)
    ]

    def find(route, group):
        return next((link for link in links.dump(route) if link.group == group), None)

    def register(name, group):
        with Namespace() as host:
            links.create(host.route, name, "veth", {})
            link = links.get(host.route, name)
            links.set_up(host.route, link.parent, True)
            links.change(host.route, link.index, group=group)

    def move_with_vf(route, index, netns_fd, **target):
        link = links.get(route, index)
        move(route, index, netns_fd, **target)
        if link.group == NETVSC and (vf := find(route, NETVSC_VF)):
            with Namespace(f"/proc/self/fd/{netns_fd}") as there:
                names = (vf.name, "eth0", "eth1", "eth2")
                name = next(name for name in names if not links.get(there.route, name))
            move(route, vf.index, netns_fd, name=name, new_index=0)

    links.move = move_with_vf

    holder = [Namespace().inode]

    def move_rdma(_name, source, target):
        with Namespace() as host:
            for place in (source, host):
                if link := find(place.route, IPOIB):
                    links.delete(place.route, link.index)
        holder[0] = target.inode
        register("ib0", IPOIB)

    rdma.move, rdma.exists = move_rdma, lambda ns, _name: ns.inode == holder[0]
    rdma.is_exclusive = rdma.has_gids = lambda *_: True
    rdma.port_fault = lambda *_: ""

    def rebind(_root, address, driver):
        bound = sysfs / "bus/pci/devices" / address / "driver"
        bound.unlink(missing_ok=True)
        if driver:
            bound.symlink_to(sysfs / "bus/pci/drivers" / driver)
        with Namespace() as host:
            if link := find(host.route, IAVF):
                links.delete(host.route, link.index)
        if driver == "iavf":
            threading.Timer(LINK_AFTER_S, register, ("eth9", IAVF)).start()

    vfio._rebind = rebind
    _refuse_while_in_reset(links, KernelError)


def _refuse_while_in_reset(links, error_class):
    from nicbus_netagent.kernel import netlink

    exchange, asked, refusals = netlink.Netlink._exchange, set(), []

    def resetting(route, kind, payload, *more):
        if kind == links.RTM_SETLINK:
            _, _, index, set_flags, _ = links.HEADER.unpack_from(payload)
            mac = netlink.attributes(payload, links.HEADER.size).get(links.IFLA_ADDRESS)
            if (mac or set_flags & links.IFF_UP) and links.get(route, index).group == IAVF:
                if mac == links.mac_bytes(FORBIDDEN_MAC):
                    raise error_class(errno.EACCES, "Permission denied")
                if mac and mac not in asked:
                    asked.add(mac)
                    refusals[:] = [errno.EAGAIN, errno.EACCES, 0, errno.EBUSY, errno.EBUSY]
                if refusals and (code := refusals.pop(0)):
                    raise error_class(code, "the VF is in reset")
        return exchange(route, kind, payload, *more)

    netlink.Netlink._exchange = resetting


if __name__ == "__main__":
    from nicbus.base.imports import trim_libraries
    from nicbus_cli.main import run_command

    trim_libraries()
    if sys.argv[1] == "netagent":
        _install(Path(sys.argv[-1].removeprefix("--sysfs-root=")))
    raise SystemExit(run_command())
