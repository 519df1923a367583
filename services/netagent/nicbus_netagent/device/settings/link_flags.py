"""`interface.promiscuous` and `interface.allMulticast`."""

from nicbus_netagent.device.settings.protocol import PodLink, Setting
from nicbus_netagent.device.steps import step
from nicbus_netagent.kernel import links


class LinkFlags(Setting):
    def before_up(self, link: PodLink) -> None:
        config, index = link.record.allocation.config.interface, link.interface.addressed.index
        wanted = {links.IFF_PROMISC: config.promiscuous, links.IFF_ALLMULTI: config.all_multicast}
        for flag, is_on in wanted.items():
            if is_on is not None:
                with step("set its flags"):
                    links.set_flags(link.pod.route, index, flag if is_on else 0, flag)
