"""The limit on what a child sends: its share of its parent's bandwidth, or its kind's own rate."""

from nicbus_netagent.device.settings.protocol import PodLink, Setting
from nicbus_netagent.device.steps import step
from nicbus_netagent.kernel import links, qdiscs


class EgressLimit(Setting):
    def once_up(self, link: PodLink) -> None:
        if bits_per_s := link.plan.egress_bps:
            rtnl = link.pod.route
            with step(f"limit its egress to {bits_per_s} bit/s"):
                qdiscs.limit_egress(rtnl, links.require(rtnl, link.interface.index), bits_per_s)
