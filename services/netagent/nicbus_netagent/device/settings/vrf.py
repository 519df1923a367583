"""A pod's VRFs. Links that name the same one share it."""

from nicbus.config.sections.vrf import Vrf
from nicbus_netagent.device.steps import StepFailed, step
from nicbus_netagent.kernel import links, netlink, sysctls
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netns import Namespace

_IFLA_VRF_TABLE = 1


def _table(link: Link) -> int | None:
    if link.kind != "vrf":
        return None
    return netlink.integer(netlink.attributes(link.kind_data).get(_IFLA_VRF_TABLE))


def join(pod: Namespace, index: int, vrf: Vrf) -> None:
    with step(f"put it in VRF {vrf.name}"):
        for link in links.dump(pod.route):
            if link.name == vrf.name and _table(link) != vrf.table:
                what = f"a VRF with table {_table(link)}" if link.kind == "vrf" else "not a VRF"
                raise StepFailed(f"the pod's {vrf.name} is {what}: change interface.vrf.name")
            if link.name != vrf.name and _table(link) == vrf.table:
                raise StepFailed(
                    f"VRF {link.name} already has table {vrf.table}: "
                    f"give {vrf.name} another in interface.vrf.table"
                )
        while (master := links.get(pod.route, vrf.name)) is None:
            links.create(pod.route, vrf.name, "vrf", {"IFLA_VRF_TABLE": vrf.table})
        links.set_up(pod.route, master.index, True)
        links.change(pod.route, index, master=master.index)
        with pod.entered():
            # Lets a server that is bound to no VRF take connections from all of them.
            sysctls.write_global("ipv4/tcp_l3mdev_accept", 1)
            sysctls.write_global("ipv4/udp_l3mdev_accept", 1)
