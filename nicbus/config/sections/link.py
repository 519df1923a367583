"""The interface's name, MTU and MAC, which other settings' rules read."""

from nicbus.config import placeholders, value_types
from nicbus.config.forms import MAX_I32, Text, Whole
from nicbus.config.setting import Setting

_PLACEHOLDERS = ("index", "request")


def _interface_name(text: str) -> str:
    placeholders.check(text, _PLACEHOLDERS)
    shortest = placeholders.fill(text, dict.fromkeys(_PLACEHOLDERS, "0"))
    if not all(char.isalpha() or char.isdecimal() or char in "-_." for char in shortest):
        raise ValueError(text)
    value_types.LINK_NAME.canonical(shortest)
    return text


INTERFACE_NAME = Text(
    _interface_name,
    "a name of up to 15 letters, digits, '-', '_' and '.'",
    pattern=r"([^/:% ]|\{index\}|\{request\}){1,15}",
)
NAME_SYNONYMS = ("ifname", "interfacename")
MAC_SYNONYMS = ("mac", "macaddr", "macaddress", "lladdr")

NAME: Setting[str | None] = Setting(
    "interface.name",
    INTERFACE_NAME,
    "The name in the pod; it may have {index} and {request}",
    synonyms=NAME_SYNONYMS,
)
MTU: Setting[int | None] = Setting("interface.mtu", Whole(68, MAX_I32, unit="bytes"), "The MTU")
HARDWARE_ADDR: Setting[str | None] = Setting(
    "interface.hardwareAddr", value_types.OWN_MAC, "The MAC", synonyms=MAC_SYNONYMS
)
