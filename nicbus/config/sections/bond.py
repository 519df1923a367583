"""The config's bond."""

from typing import Annotated, Literal, get_args

from nicbus.config import value_types
from nicbus.config.forms import Choice, Whole
from nicbus.config.setting import Section

BondMode = Literal[
    "balance-rr",
    "active-backup",
    "balance-xor",
    "broadcast",
    "802.3ad",
    "balance-tlb",
    "balance-alb",
]

FailOverMac = Literal["none", "active", "follow"]

HashPolicy = Literal["layer2", "layer3+4", "layer2+3", "encap2+3", "encap3+4"]

LacpRate = Literal["slow", "fast"]


def _numbered(words: object) -> Choice:
    return Choice(*get_args(words), aliases={str(n): one for n, one in enumerate(get_args(words))})


class Bond(Section, frozen=True):
    name: Annotated[str, value_types.VRF_NAME, "The bond's name in the pod"]
    mode: Annotated[BondMode | None, _numbered(BondMode), "active-backup by default"] = None
    miimon: Annotated[
        int | None, Whole(0, 60_000, unit="milliseconds"), "Time between looks at the carriers"
    ] = None
    fail_over_mac: Annotated[FailOverMac | None, _numbered(FailOverMac), "none by default"] = None
    xmit_hash_policy: Annotated[HashPolicy | None, _numbered(HashPolicy), "layer2 by default"] = (
        None
    )
    lacp_rate: Annotated[LacpRate | None, _numbered(LacpRate), "For 802.3ad; slow by default"] = (
        None
    )
