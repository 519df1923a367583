"""The config's rules."""

from typing import Annotated

from nicbus.config import value_types
from nicbus.config.forms import Whole
from nicbus.config.setting import Section


class Rule(Section, frozen=True):
    priority: Annotated[int | None, Whole(0, 32767), "Lower numbers are tried first"] = None
    source: Annotated[str | None, value_types.PREFIX, "Match packets from this prefix"] = None
    destination: Annotated[str | None, value_types.PREFIX, "Match packets to this prefix"] = None
    table: Annotated[int | None, Whole(0, 2**32 - 1), "The table to look in; 0 is the main one"] = (
        None
    )
