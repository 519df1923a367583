"""The config's addressing."""

from typing import Literal

Addressing = Literal["Static", "DHCP", "Unnumbered"]
