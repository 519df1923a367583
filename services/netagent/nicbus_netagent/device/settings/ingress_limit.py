"""`interface.ingressRate`: the limit on what a link receives.

Only a link that sends has a queue, so what arrives is led through an ifb in the pod. A bridge's
port has the limit on the node instead.
"""

import errno

from nicbus.bus.claim_messages import Allocation
from nicbus_netagent.device.outcome import Restored
from nicbus_netagent.device.settings.protocol import PodLink, Setting
from nicbus_netagent.device.steps import step
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.kernel import clsact, links, qdiscs, sysctls
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netns import Namespace

_FIRST_INDEX = 2**24  # Far from those that the pod's devices have had, or will be given.


class IngressLimit(Setting):
    def is_used(self, allocation: Allocation) -> bool:
        interface = allocation.config.interface
        return bool(interface.ingress_rate) and interface.type != "Bridge"

    def on_arrival(self, link: PodLink) -> None:
        rtnl, name = link.pod.route, _ifb_name(link.record)
        bits_per_s = link.record.allocation.config.interface.ingress_rate or 0
        with step(f"limit its ingress to {bits_per_s} bit/s"):
            limited = links.require(rtnl, link.interface.index)
            _delete(link.pod, name)  # That of a link which the pod has lost.
            ifb = _create(link.pod, name, limited)
            with link.pod.entered():
                sysctls.write(name, "ipv6/conf/disable_ipv6", 1)
            qdiscs.limit_egress(rtnl, ifb, bits_per_s)
            links.set_up(rtnl, ifb.index, True)
            clsact.redirect_ingress(rtnl, limited.index, ifb.index)

    def undo(
        self, host: Namespace, pod: Namespace | None, record: DeviceRecord, restored: Restored
    ) -> None:
        if pod:
            with step("delete the ifb that limited its ingress"):
                _delete(pod, _ifb_name(record))


def _ifb_name(record: DeviceRecord) -> str:
    return f"ifb{record.mark}"


def _create(pod: Namespace, name: str, limited: Link) -> Link:
    index = _FIRST_INDEX + limited.index
    try:
        links.create(pod.route, name, "ifb", {}, index=index, mtu=limited.mtu)
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        raise OSError(error.errno, f"{error.strerror}: load the kernel's ifb module") from None
    return links.require(pod.route, index)


def _delete(pod: Namespace, name: str) -> None:
    if (ifb := links.get(pod.route, name)) and ifb.kind == "ifb":
        links.delete(pod.route, ifb.index)
