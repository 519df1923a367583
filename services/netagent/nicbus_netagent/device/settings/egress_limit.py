"""The limit on what a link sends: the lowest of its rates and its share of its parent."""

from nicbus.config.sections.rates import lowest
from nicbus_netagent.device.plan import Plan
from nicbus_netagent.device.settings.protocol import PodLink, Setting
from nicbus_netagent.device.steps import step
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.kernel import links, qdiscs


class EgressLimit(Setting):
    def plan(self, record: DeviceRecord, plan: Plan) -> Plan:
        asked = record.allocation.config.interface.egress_rate
        return plan._replace(egress_bps=lowest(plan.egress_bps, asked))

    def once_up(self, link: PodLink) -> None:
        if bits_per_s := link.plan.egress_bps:
            rtnl = link.pod.route
            with step(f"limit its egress to {bits_per_s} bit/s"):
                qdiscs.limit_egress(rtnl, links.require(rtnl, link.interface.index), bits_per_s)
