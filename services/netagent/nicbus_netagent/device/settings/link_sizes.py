"""`interface.mtu`, the GSO and GRO limits, and `interface.txQueueLen`."""

import errno
from collections.abc import Iterator

from nicbus.config.faults import Fault
from nicbus_netagent.device.settings.protocol import PodLink, Setting
from nicbus_netagent.device.steps import step
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.kernel import links
from nicbus_netagent.kernel.links import Link

_IPV6_LEAST_MTU = 1280
# Each size's key in the config, by its attribute in both `Interface` and `Link`.
_KEYS = {
    "mtu": "mtu",
    "gso_max_size": "gsoMaxSize",
    "gro_max_size": "groMaxSize",
    "gso_ipv4_max_size": "gsoIPv4MaxSize",
    "gro_ipv4_max_size": "groIPv4MaxSize",
    "txqlen": "txQueueLen",
}


class LinkSizes(Setting):
    def faults(self, record: DeviceRecord, pf: Link | None) -> Iterator[Fault]:
        config, link = record.allocation.config.interface, record.link
        if (mtu := config.mtu) is None:
            return
        lower = link if record.mode == "child" else pf  # Its MTU limits the pod's.
        if lower and mtu > lower.mtu:
            remedy = f"use {lower.mtu} or less, or raise the MTU of {lower.name} on the node"
            yield Fault("interface.mtu", mtu, remedy)
        elif mtu < link.min_mtu or 0 < link.max_mtu < mtu:
            yield Fault("interface.mtu", mtu, f"{link.name} takes {link.min_mtu} to {link.max_mtu}")
        if mtu < _IPV6_LEAST_MTU and any(":" in address for address in config.addresses):
            yield Fault("interface.mtu", mtu, f"an IPv6 address needs {_IPV6_LEAST_MTU} or more")

    def on_arrival(self, link: PodLink) -> None:
        for name, size in _wanted(link.record).items():
            with step(f"set interface.{_KEYS[name]} to {size}"):
                links.change(link.pod.route, link.interface.index, **{name: size})

    def confirm(self, record: DeviceRecord, read_back: Link) -> None:
        """A kernel that is too old for a size passes over it in silence."""
        for name, size in _wanted(record).items():
            if (actual := getattr(read_back, name)) != size:
                raise OSError(errno.EINVAL, f"interface.{_KEYS[name]} is {actual}, not {size}")


def _wanted(record: DeviceRecord) -> dict[str, int]:
    config = record.allocation.config.interface
    return {name: size for name in _KEYS if (size := getattr(config, name)) is not None}
