"""The config's vlan."""

from typing import Annotated

from nicbus.config.forms import Whole
from nicbus.config.setting import Section


class Vlan(Section, frozen=True):
    id: Annotated[int | None, Whole(1, 4094), "The VLAN's id; required"] = None
