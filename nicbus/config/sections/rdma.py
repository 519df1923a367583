"""The config's rdma."""

from typing import Annotated

from nicbus.config.forms import Whole
from nicbus.config.setting import Section

SHARED_RDMA_DEVICE = (
    "leave it out, as others use this link's RDMA device too, or claim the NIC whole"
)


class Rdma(Section, frozen=True):
    tos: Annotated[int | None, Whole(0, 255), "The RoCE traffic class of rdma_cm connections"] = (
        None
    )
