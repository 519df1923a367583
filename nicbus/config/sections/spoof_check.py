"""`spoofCheck`: how far a pod is kept from posing as another host."""

from collections.abc import Iterator

from nicbus.config.faults import Fault
from nicbus.config.forms import Flag
from nicbus.config.setting import S, Section, Setting


class _SpoofCheck(Setting[bool | None]):
    def from_provider(self, layer: S) -> S:
        """A claim may choose its profile, so no profile turns the check off."""
        return layer if self.of(layer) else self.replaced(layer, None)

    def claim_faults(self, layer: Section, of_class: Section) -> Iterator[Fault]:
        if self.of(layer) is False and self.of(of_class) is not False:
            yield self.fault(layer, "leave it out, as only a DeviceClass may turn the check off")


#: @field spoofCheck: If it is not set, the pod can't pose as its network's gateways or as another
#: address of its pools. `true` also stops router advertisements, redirects, DHCP servers' answers
#: and VLAN-tagged frames. See [the guide](../guides/forgery-and-rates.md).
SPOOF_CHECK = _SpoofCheck(
    "spoofCheck",
    Flag(),
    "true binds the pod to its MAC and addresses; false, in a class, lets it pose as any host",
    synonyms=("macspoofchk",),
)
