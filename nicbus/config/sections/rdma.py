"""`rdma`: settings of the link's RDMA device."""

from collections.abc import Iterator
from typing import Annotated

from nicbus.config.faults import Fault
from nicbus.config.fields import Synonyms
from nicbus.config.forms import Object, Whole
from nicbus.config.sections.link_type import is_child
from nicbus.config.setting import Section, Setting

SHARED_RDMA_DEVICE = (
    "leave it out, as others use this link's RDMA device too, or claim the NIC whole"
)


class Rdma(Section, frozen=True):
    tos: Annotated[
        int | None,
        Whole(0, 255),
        "The RoCE traffic class of rdma_cm connections",
        Synonyms("tc", "tclass", "trafficclass"),
    ] = None


class _Rdma(Setting[Rdma | None]):
    def conflicts(self, config: Section) -> Iterator[Fault]:
        if (rdma := self.of(config)) and rdma.tos is not None and is_child(config):
            yield Fault("rdma.tos", rdma.tos, SHARED_RDMA_DEVICE)


RDMA = _Rdma("rdma", Object(Rdma), "Settings of the RDMA device")
