"""Configuring a link that is in its pod, whether it was moved or made there."""

from collections.abc import Sequence

from msgspec.structs import replace

from nicbus_netagent.device import settings
from nicbus_netagent.device.pod import network
from nicbus_netagent.device.settings.protocol import PodLink
from nicbus_netagent.device.steps import step
from nicbus_netagent.journal.records import PodInterface
from nicbus_netagent.kernel import links


def configure(link: PodLink) -> PodInterface:
    """Run the settings' stages and apply the plan. Returns the interface as it was read back."""
    used = settings.of(link.record)
    for setting in used:
        setting.on_arrival(link)
    if link.owns_network:
        for setting in used:
            setting.before_up(link)
    with step("set it up"):
        links.set_up(link.pod.route, link.interface.addressed.index, True)
    for setting in used:
        setting.once_up(link)
    if link.owns_network:
        network.apply(link)
    with step("read the interface back"):
        read_back = links.require(link.pod.route, link.interface.index)
        for setting in used:
            setting.confirm(link.record, read_back)
        if (addressed_index := link.interface.addressed.index) != read_back.index:
            read_back = links.get(link.pod.route, addressed_index) or read_back
    return replace(link.interface, mac=read_back.mac, ips=tuple(map(str, link.plan.addresses)))


def finish(pod_links: Sequence[PodLink]) -> None:
    """The last stage, once all of these links of one pod are configured."""
    for setting in settings.SETTINGS:
        if users := [link for link in pod_links if setting.is_used(link.record.allocation)]:
            setting.after_all_links(users)
