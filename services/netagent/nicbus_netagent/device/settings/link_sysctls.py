"""`interface.sysctls`, the fields that stand for a sysctl, and those that every link gets."""

import errno
import socket
from collections.abc import Iterator

from nicbus.config.faults import Fault
from nicbus.config.model import Interface
from nicbus_netagent.device.plan import METRIC_BEHIND_ETH0
from nicbus_netagent.device.settings.protocol import PodLink, Setting
from nicbus_netagent.device.steps import step
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.kernel import sysctls
from nicbus_netagent.kernel.links import Link

# Linux would answer for the addresses of the pod's other links, which nobody has probed for on this
# network. Rails on one subnet would answer for each other too.
_STRICT_ARP = {"ipv4/conf/arp_ignore": 1, "ipv4/conf/arp_announce": 2}


class LinkSysctls(Setting):
    def faults(self, record: DeviceRecord, pf: Link | None) -> Iterator[Fault]:
        for name, value in (record.allocation.config.interface.sysctls or {}).items():
            if not sysctls.exists(sysctls.key_of(name)):
                remedy = "this node's kernel has no such sysctl"
                yield Fault(f"interface.sysctls.{name}", value, remedy)

    def before_up(self, link: PodLink) -> None:
        """The config's fields override the defaults, and `interface.sysctls` all others."""
        config, link_name = link.record.allocation.config.interface, link.interface.addressed.name
        needs_ipv6 = any(address.family == socket.AF_INET6 for address in link.plan.addresses)
        with step("set its sysctls"), link.pod.entered():
            for key, number in (_STRICT_ARP | _of_fields(config)).items():
                sysctls.write(link_name, key, number)
            _enable_ipv6(link_name, is_required=needs_ipv6)
            for name, text in (config.sysctls or {}).items():
                if text and not sysctls.write(link_name, sysctls.key_of(name), text):
                    raise OSError(errno.ENOENT, f"it has no {name}")


def _of_fields(config: Interface) -> dict[str, int]:
    values = {
        "ipv4/conf/arp_ignore": config.arp_ignore,
        "ipv4/conf/arp_announce": config.arp_announce,
        "ipv4/conf/arp_notify": config.arp_notify,
        "ipv6/conf/addr_gen_mode": config.addr_gen_mode,
        "ipv4/conf/forwarding": config.forwarding,
        "ipv6/conf/forwarding": config.forwarding,
        "ipv6/conf/accept_ra": config.accept_ra_level,
        "ipv6/conf/autoconf": uses_slaac(config),
    }
    return {key: int(value) for key, value in values.items() if value is not None}


def uses_slaac(config: Interface) -> bool | None:
    """A config that says which IPv6 addresses the link has gets no others, unless it asks."""
    has_ipv6_address = any(":" in address for address in config.addresses)
    if config.accept_ra is not None:
        return bool(config.accept_ra)
    return False if has_ipv6_address or config.addressing == "Unnumbered" else None


def _enable_ipv6(link_name: str, *, is_required: bool) -> None:
    if not sysctls.write(link_name, "ipv6/conf/ra_defrtr_metric", METRIC_BEHIND_ETH0):
        sysctls.write(link_name, "ipv6/conf/accept_ra_defrtr", 0)  # Before Linux 5.12.
    # With DAD, the link-local address and its RoCE GID would be unusable for a second or two.
    sysctls.write(link_name, "ipv6/conf/dad_transmits", 0)
    if not sysctls.write(link_name, "ipv6/conf/disable_ipv6", 0) and is_required:
        raise OSError(
            errno.EAFNOSUPPORT, "it has no IPv6: the kernel has none, or the MTU is too low"
        )
