"""The config's link type."""

from typing import Literal

InterfaceType = Literal["Passthrough", "Macvlan", "IPVLAN", "VLAN", "Bridge"]
