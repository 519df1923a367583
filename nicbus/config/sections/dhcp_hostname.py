"""`interface.dhcpHostname`: the name that a DHCP server lists the lease under, and may publish."""

import re
from collections.abc import Iterator

from nicbus.config import placeholders
from nicbus.config.faults import Fault
from nicbus.config.forms import Text
from nicbus.config.sections.addressing import ADDRESSING, DHCP, uses_dhcp
from nicbus.config.setting import S, Section, Setting

_PATTERN = r"([A-Za-z0-9.-]|\{pod\}|\{namespace\}){1,63}"
_MAX_BYTES = 253


def _name(text: str) -> str:
    placeholders.check(text, ("pod", "namespace"))
    if not re.fullmatch(_PATTERN, text):
        raise ValueError(text)
    return text


class _DhcpHostname(Setting[str | None]):
    def give_way(self, earlier: S, later: Section) -> S:
        is_off = DHCP.of(later) is False or ADDRESSING.of(later) in ("Static", "Unnumbered")
        return self.replaced(earlier, None) if is_off else earlier

    def missing(self, config: Section) -> Iterator[Fault]:
        # A bond's further ports are made Unnumbered, and keep the rest of their config.
        if self.of(config) and not uses_dhcp(config) and ADDRESSING.of(config) != "Unnumbered":
            yield self.fault(config, "leave it out, or set interface.dhcp: true")


#: @field interface.dhcpHostname: It needs DHCP, and is sent as option 12.
DHCP_HOSTNAME = _DhcpHostname(
    "interface.dhcpHostname",
    Text(_name, "up to 63 letters, digits, '-' and '.', as in {pod}", pattern=_PATTERN),
    "The host name to send to the DHCP server; it may have {pod} and {namespace}",
    synonyms=("hostname",),
)


def for_pod(config: S, namespace: str, pod: str) -> S:
    """The config, with the host name that this pod is to send."""
    if not (text := DHCP_HOSTNAME.of(config)):
        return config
    name = placeholders.fill(text, {"pod": pod, "namespace": namespace})
    return DHCP_HOSTNAME.replaced(config, name[:_MAX_BYTES])
