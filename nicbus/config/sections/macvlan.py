"""The config's macvlan."""

from typing import Annotated, Literal, get_args

from nicbus.config.forms import Choice
from nicbus.config.setting import Section

Isolation = Literal["bridge", "private", "vepa"]


class Macvlan(Section, frozen=True):
    mode: Annotated[
        Isolation | None,
        Choice(*get_args(Isolation)).explained(
            "use bridge, private or vepa (passthru and source are not offered)"
        ),
        "How children of one parent reach each other; bridge by default",
    ] = None
