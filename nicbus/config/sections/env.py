"""`env`: variables for the containers that list the claim."""

import re

from nicbus.config import placeholders, value_types
from nicbus.config.forms import Text, Unfit, Variables
from nicbus.config.setting import Setting

MAX_VARIABLES = 64

_PLACEHOLDERS = ("interfaces", "addresses", "rdmaDevices", "gidIndex", "pciAddresses")


def _name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,127}", text):
        raise ValueError(text)
    if text == "NICBUS_ATTACHED" or text.startswith("PCIDEVICE_DRA_NET_"):
        raise Unfit("nicbus sets this variable itself, so use another name")
    return text


def _value(text: str) -> str:
    placeholders.check(text, _PLACEHOLDERS)
    return text


ENV: Setting[dict[str, str] | None] = Setting(
    "env",
    Variables(
        Text(_name, "a variable's name of letters, digits and '_', as in NCCL_IB_HCA"),
        Text(_value, value_types.ANY_TEXT.expected),
        MAX_VARIABLES,
    ),
    "Variables for the containers that list the claim",
)
