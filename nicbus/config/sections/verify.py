"""The config's verify."""

from typing import Annotated

import msgspec

from nicbus.config.forms import Flag, Speed
from nicbus.config.setting import Section


class Verify(Section, frozen=True):
    gateway: Annotated[bool | None, Flag(), "The gateway must answer a ping"] = None
    mtu: Annotated[bool | None, Flag(), "It must answer one of the full MTU"] = None
    min_speed: Annotated[int | None, Speed(), "The link must be this fast, as in 200G"] = None

    @property
    def checks(self) -> tuple[str, ...]:
        """The keys of those that are asked for."""
        return tuple(key for key, value in msgspec.to_builtins(self).items() if value)
