"""The config's ethtool."""

from typing import Annotated

import msgspec

from nicbus.config.forms import Switches
from nicbus.config.setting import Section

MAX_SWITCHES = 256


class Ethtool(Section, frozen=True):
    features: Annotated[
        dict[str, bool], Switches(MAX_SWITCHES), "Offloads, by kernel name or ethtool alias"
    ] = msgspec.field(default_factory=dict)
    private_flags: Annotated[dict[str, bool], Switches(MAX_SWITCHES), "The driver's own flags"] = (
        msgspec.field(default_factory=dict)
    )
