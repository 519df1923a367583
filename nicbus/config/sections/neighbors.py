"""The config's neighbors."""

from typing import Annotated

from nicbus.config import value_types
from nicbus.config.setting import Section


class Neighbor(Section, frozen=True):
    destination: Annotated[str, value_types.IP, "The neighbour's address"]
    hardware_addr: Annotated[str, value_types.MAC, "The neighbour's MAC"]
