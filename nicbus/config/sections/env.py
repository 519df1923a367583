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


#: @field env: In a value, each of these stands for a list with commas:
#:
#: - `{interfaces}`: the interfaces' names in the pod.
#: - `{addresses}`: their addresses, with no prefix length.
#: - `{rdmaDevices}` and `{pciAddresses}`: such as `mlx5_0` and `0000:8a:00.0`.
#: - `{gidIndex}`: the index of the RoCE v2 GID of each interface's first address, IPv4 before IPv6.
#:   It is 0 on InfiniBand and iWARP.
#:
#: A list has, in [rail order](#several-devices), all of the pod's devices whose configs give that
#: variable the same text. Different texts are joined by commas. A variable with nothing to list is
#: not set, and `${NAME}` is left as it stands.
#:
#: The container's own `env` wins over nicbus's, and nicbus's wins over the image's. With `envFrom`,
#: any variable that is already set wins. In a pod that does either, a container that starts while
#: the plugin is down goes without nicbus's value. nicbus sets `NICBUS_ATTACHED` itself.
ENV: Setting[dict[str, str] | None] = Setting(
    "env",
    Variables(
        Text(_name, "a variable's name of letters, digits and '_', as in NCCL_IB_HCA"),
        Text(_value, value_types.ANY_TEXT.expected),
        MAX_VARIABLES,
    ),
    "Variables for the containers that list the claim",
)
