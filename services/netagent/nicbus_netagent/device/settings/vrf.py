"""`interface.vrf`: the links of a pod that name the same VRF share it, and its routing table."""

from collections.abc import Sequence

from nicbus.bus.claim_messages import Allocation
from nicbus.config.sections.vrf import Vrf
from nicbus_netagent.device.plan import Plan
from nicbus_netagent.device.settings.protocol import PodLink, Setting
from nicbus_netagent.device.steps import StepFailed, step
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.kernel import links, sysctls
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netns import Namespace

_IFLA_VRF_TABLE = 1


class VrfPort(Setting):
    def is_used(self, allocation: Allocation) -> bool:
        return allocation.config.interface.vrf is not None

    def plan(self, record: DeviceRecord, plan: Plan) -> Plan:
        """Every route goes into the VRF's table, so no rule is needed to choose among tables."""
        if (table := _wanted(record.allocation).table) is None:
            return plan
        return plan._replace(
            table=table,
            routes=[route.in_table(table) for route in plan.routes],
            inherited_routes=[route.in_table(table) for route in plan.inherited_routes],
            leased_default=plan.leased_default and plan.leased_default.in_table(table),
            rules=[],
        )

    def extra_link_names(self, allocation: Allocation) -> Sequence[str]:
        return [_wanted(allocation).name]

    def before_up(self, link: PodLink) -> None:
        """Joining a VRF takes a link down and up again, which would cost it its addresses."""
        pod, wanted = link.pod, _wanted(link.record.allocation)
        with step(f"put it in VRF {wanted.name}"):
            _refuse_clashes(pod, wanted)
            while (vrf := links.get(pod.route, wanted.name)) is None:
                links.create(pod.route, wanted.name, "vrf", {"IFLA_VRF_TABLE": wanted.table})
            links.set_up(pod.route, vrf.index, True)
            links.change(pod.route, link.interface.addressed.index, master=vrf.index)
            with pod.entered():
                # Lets a server that is bound to no VRF take connections from all of them.
                sysctls.write_global("ipv4/tcp_l3mdev_accept", 1)
                sysctls.write_global("ipv4/udp_l3mdev_accept", 1)


def _wanted(allocation: Allocation) -> Vrf:
    assert allocation.config.interface.vrf is not None
    return allocation.config.interface.vrf


def _table_of(link: Link) -> int | None:
    return link.setting(_IFLA_VRF_TABLE) if link.kind == "vrf" else None


def _refuse_clashes(pod: Namespace, wanted: Vrf) -> None:
    for link in links.dump(pod.route):
        table = _table_of(link)
        if link.name == wanted.name and table != wanted.table:
            what = f"a VRF with table {table}" if link.kind == "vrf" else "not a VRF"
            raise StepFailed(f"the pod's {wanted.name} is {what}: change interface.vrf.name")
        if link.name != wanted.name and table == wanted.table:
            raise StepFailed(
                f"VRF {link.name} already has table {wanted.table}: "
                f"give {wanted.name} another in interface.vrf.table"
            )
