"""`interface.bond`: the links of a pod that name the same bond become its ports.

The bond has the addresses and routes, and the first of its ports configures them.
"""

import errno
from collections.abc import Sequence
from typing import get_args

from msgspec.structs import replace

from nicbus.bus.claim_messages import Allocation
from nicbus.config.sections.bond import Bond, BondMode, FailOverMac, HashPolicy, LacpRate
from nicbus_netagent.device.outcome import Restored
from nicbus_netagent.device.plan import Plan
from nicbus_netagent.device.settings.protocol import PodLink, Setting
from nicbus_netagent.device.steps import StepFailed, step
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.kernel import links, routes
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.kernel.routes import Route

_IFLA_BOND_MODE = 1


class BondPort(Setting):
    def is_used(self, allocation: Allocation) -> bool:
        return allocation.config.interface.bond is not None

    def extra_link_names(self, allocation: Allocation) -> Sequence[str]:
        return [_wanted(allocation).name]

    def on_arrival(self, link: PodLink) -> None:
        allocation = link.record.allocation
        wanted = _wanted(allocation)
        with step(f"make it a port of bond {wanted.name}"):
            bond = _join(link.pod, links.require(link.pod.route, link.interface.index), wanted)
        link.interface = replace(link.interface, bond_name=bond.name, bond_index=bond.index)
        link.owns_network = not allocation.is_further_port

    def before_routes(self, link: PodLink, plan: Plan) -> Plan:
        """A bond keeps its routes while its first port is lost, and IPv6 would take them twice."""
        with step("read its bond's routes"):
            on_bond = routes.read(link.pod.route, link.interface.bond_index)
        present = {(route.table, str(route)) for route in on_bond}

        def absent(planned: list[Route]) -> list[Route]:
            return [route for route in planned if (route.table, str(route)) not in present]

        return plan._replace(
            routes=absent(plan.routes), inherited_routes=absent(plan.inherited_routes)
        )

    def failover_group(self, allocation: Allocation) -> str:
        return _wanted(allocation).name

    def upper_link(self, pod: Namespace, link: Link) -> Link | None:
        return links.get(pod.route, link.master) if link.slave_kind == "bond" else None

    def undo(
        self, host: Namespace, pod: Namespace | None, record: DeviceRecord, restored: Restored
    ) -> None:
        """Delete the bond once its last port has left."""
        if pod is None:
            return
        name = _wanted(record.allocation).name
        with step(f"delete bond {name}"):
            bond = links.get(pod.route, name)
            if bond and bond.kind == "bond" and not links.dump(pod.route, master=bond.index):
                links.delete(pod.route, bond.index)


def _wanted(allocation: Allocation) -> Bond:
    assert allocation.config.interface.bond is not None
    return allocation.config.interface.bond


def _kernel_number(choices: object, choice: str | None) -> int:
    """The config lists each option's choices in the order of the kernel's numbers for them."""
    return get_args(choices).index(choice) if choice else 0


def _join(pod: Namespace, port: Link, wanted: Bond) -> Link:
    """Add the port to the bond, and make the bond first if the pod lacks it. Returns the bond."""
    mode = _kernel_number(BondMode, wanted.mode)
    while (bond := links.get(pod.route, wanted.name)) is None:
        _create(pod, wanted, mode, port.mtu)
    if bond.kind != "bond" or bond.setting(_IFLA_BOND_MODE) != mode:
        raise StepFailed(
            f"the pod's {wanted.name} is not a bond of mode {wanted.mode}: "
            "change interface.bond.name"
        )
    links.set_up(pod.route, port.index, False)  # The bond sets it up again.
    links.change(pod.route, port.index, master=bond.index)
    return bond


def _create(pod: Namespace, wanted: Bond, mode: int, mtu: int) -> None:
    options: dict[str, object] = {
        "IFLA_BOND_MODE": mode,
        "IFLA_BOND_MIIMON": wanted.miimon,
        "IFLA_BOND_FAIL_OVER_MAC": _kernel_number(FailOverMac, wanted.fail_over_mac),
        "IFLA_BOND_XMIT_HASH_POLICY": _kernel_number(HashPolicy, wanted.xmit_hash_policy),
    }
    if wanted.mode == "802.3ad":
        options["IFLA_BOND_AD_LACP_RATE"] = _kernel_number(LacpRate, wanted.lacp_rate)
    try:
        links.create(pod.route, wanted.name, "bond", options, mtu=mtu)
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        raise OSError(error.errno, f"{error.strerror}: load the kernel's bonding module") from None
