"""`interface.ingressRate` and `interface.egressRate`: limits on a link's traffic."""

from collections.abc import Iterator

from nicbus.config.faults import Fault
from nicbus.config.forms import Whole
from nicbus.config.sections.ipvlan import IPVLAN
from nicbus.config.setting import Section, Setting

RATE = Whole(0, 10**13, unit="bit/s")


def lowest(*rates: int | None) -> int:
    """The limit that counts of several. 0 is none."""
    return min(filter(None, rates), default=0)


class _IngressRate(Setting[int | None]):
    def conflicts(self, config: Section) -> Iterator[Fault]:
        if self.of(config) and (ipvlan := IPVLAN.of(config)) and ipvlan.mode == "l3s":
            why = "what an ipvlan in mode l3s receives passes no queue of the pod's"
            yield self.fault(config, f"leave it out or use mode l3, as {why}")


#: @field interface.ingressRate: The pod gets an extra `ifb` link for it, unless the interface is a
#: bridge's port. The node needs the modules `sch_tbf`, `ifb`, `cls_u32` and `act_mirred`.
INGRESS_RATE = _IngressRate("interface.ingressRate", RATE, "The limit towards the pod; 0 is none")
#: @field interface.egressRate: The lowest of this, `bridge.egressRate` and a requested `bandwidth`
#: counts. Each limit is a `tbf` queue, with a burst of 10 ms and room for 25 ms or 128 KiB. RDMA
#: traffic passes by it. A packet socket can pass by the queue, and is then cut off at a tenth
#: above the rate.
EGRESS_RATE: Setting[int | None] = Setting(
    "interface.egressRate", RATE, "The limit from the pod; 0 is none"
)
