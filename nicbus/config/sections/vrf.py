"""The config's vrf."""

from typing import Annotated

from nicbus.config import value_types
from nicbus.config.forms import Whole
from nicbus.config.setting import Section


class Vrf(Section, frozen=True):
    name: Annotated[str, value_types.VRF_NAME, "The VRF's name in the pod"]
    table: Annotated[
        int | None,
        Whole(1, 2**32 - 1, but=(253, 254, 255)),
        "Its table; by default made from the name",
    ] = None
