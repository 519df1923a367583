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

#: @field interface.name: By default it is the name on the node or, if the pod has that, the first
#: free `netN`. It may not be `.`, `..`, `all` or `default`. See
#: [several devices](#several-devices).
NAME: Setting[str | None] = Setting(
    "interface.name",
    INTERFACE_NAME,
    "The name in the pod; it may have {index} and {request}",
    synonyms=NAME_SYNONYMS,
)
#: @field interface.mtu: A VF's is at most its PF's, and a child's is at most its parent's.
MTU: Setting[int | None] = Setting("interface.mtu", Whole(68, MAX_I32, unit="bytes"), "The MTU")
#: @field interface.hardwareAddr: It must be unicast, as long as the link's own, and no other
#: host's. By default a macvlan's is made from the claim's UID and share id.
HARDWARE_ADDR: Setting[str | None] = Setting(
    "interface.hardwareAddr", value_types.OWN_MAC, "The MAC", synonyms=MAC_SYNONYMS
)
