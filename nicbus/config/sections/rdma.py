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
    #: @field rdma.tos: It is the kernel's `default_roce_tos`, and needs the module `rdma_cm`. A
    #: program that uses verbs alone, as NCCL does, chooses its own class. It is refused unless the
    #: RDMA device is the pod's alone.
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


#: @field rdma: Every container that lists the claim gets the device's `uverbs` file and `rdma_cm`,
#: in `/dev/infiniband`. Only a pod that has the whole device gets `umad` and `issm`, as those
#: manage a port for all its users.
RDMA = _Rdma("rdma", Object(Rdma), "Settings of the RDMA device")
