"""Device names: DNS labels that are DraNet's own, distinct, and the same after a restart."""

import base64
import re

#: @topic Device names
#: - A PCI function with its first link is `pci-` and its address, as in `pci-0000-8a-00-0`. A
#:   further link adds its port's name or number, or else its own name.
#: - Any other link keeps its name, if that is a DNS label.
#: - Failing that, it is `net-` and its name in base32. So `eth0.100` is `net-mv2gqmbogeyda`.
#:
#: A link that is renamed stays the same device if it is a function's first link, is shared or is
#: claimed. That holds until the node reboots. A new link whose name such a device still has is
#: called `net-index-NNNNNN`, after its index.

_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?")
_FUNCTION = re.compile(r"pci-([0-9a-f]{4,8})-([0-9a-f]{2})-([0-9a-f]{2})-([0-7])(-.+)?")
_LINK_NAME = re.compile(r"[^/:\s]+")
_MOST_LINK_BYTES = 15
_BY_INDEX = "net-index-"


def of_link(if_name: str) -> str:
    # A link that is itself called net-l54a must not take the name of the link _x.
    if _LABEL.fullmatch(if_name) and not _decode(if_name):
        return if_name
    return _encode(if_name)


def of_function(address: str, port: str = "") -> str:
    """`port` sets the function's further links apart from its first."""
    name = "pci-" + re.sub("[:.]", "-", address)
    return f"{name}-{of_link(port)}" if port else name


def of_index(if_index: int) -> str:
    """For a link whose name another device has. It is longer than any link's own name."""
    return f"{_BY_INDEX}{if_index:06}"


def is_by_index(name: str) -> bool:
    return name.startswith(_BY_INDEX)


def link_in(name: str) -> str:
    """The link that a device of this name would be; empty if it can't be one."""
    if_name = _decode(name) or name
    return if_name if _is_link_name(if_name) else ""


def function_in(name: str) -> str:
    """The PCI address in a device's name; empty if there is none."""
    match = _FUNCTION.fullmatch(name)
    return "{}:{}:{}.{}".format(*match.groups()) if match else ""


def _is_link_name(text: str) -> bool:
    fits = text.isprintable() and len(text.encode()) <= _MOST_LINK_BYTES
    return fits and bool(_LINK_NAME.fullmatch(text))


def _encode(if_name: str) -> str:
    return "net-" + base64.b32encode(if_name.encode()).decode().rstrip("=").lower()


def _decode(name: str) -> str:
    if not name.startswith("net-"):
        return ""
    digits = name.removeprefix("net-").upper()
    try:
        if_name = base64.b32decode(digits + "=" * (-len(digits) % 8)).decode()
    except ValueError:
        return ""
    return if_name if _is_link_name(if_name) and of_link(if_name) == name else ""
