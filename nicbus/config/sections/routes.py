"""The config's routes."""

from typing import Annotated

from nicbus.config import value_types
from nicbus.config.forms import Choice, Whole
from nicbus.config.setting import Section

SCOPE_LINK = 253

TABLE_MAIN = 254

_SCOPE = Choice(0, SCOPE_LINK, aliases={"universe": 0, "global": 0, "link": SCOPE_LINK})


class Route(Section, frozen=True):
    destination: Annotated[str, value_types.PREFIX, "The prefix; host bits are masked"]
    gateway: Annotated[str | None, value_types.IP, "The next hop; by default an IPAM range's"] = (
        None
    )
    source: Annotated[str | None, value_types.IP, "The preferred source address"] = None
    scope: Annotated[
        int | None, _SCOPE.explained("use 0 (universe) or 253 (link)"), "0 is universe, 253 is link"
    ] = None
    table: Annotated[int | None, Whole(0, 2**32 - 1), "The table; 0 is the main one"] = None
    metric: Annotated[
        int | None, Whole(0, 2**32 - 1), "Of equal routes, the lowest metric wins"
    ] = None
