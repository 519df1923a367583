"""The config's ipvlan."""

from typing import Annotated, Literal, get_args

from nicbus.config.forms import Choice
from nicbus.config.sections.macvlan import Isolation
from nicbus.config.setting import Section

IpvlanMode = Literal["l2", "l3", "l3s"]


class Ipvlan(Section, frozen=True):
    mode: Annotated[IpvlanMode | None, Choice(*get_args(IpvlanMode)), "l2 by default"] = None
    flag: Annotated[Isolation | None, Choice(*get_args(Isolation)), "bridge by default"] = None
