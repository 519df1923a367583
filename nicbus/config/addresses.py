"""Addresses and prefixes of either family."""

from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_network

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

ANYWHERE = {4: "0.0.0.0/0", 6: "::/0"}  # By IP version.
UNSPECIFIED = ("0.0.0.0", "::")


def version_of(text: str) -> int:
    """4 or 6, for an address or a prefix in its canonical form."""
    return 6 if ":" in text else 4


def is_multicast(prefix: str) -> bool:
    """Whether the prefix holds only addresses that many hosts hear. False if it is no prefix."""
    try:
        return prefix == "255.255.255.255/32" or ip_network(prefix, strict=False).is_multicast
    except ValueError:
        return False


def contains(outer: Network, inner: Network) -> bool:
    return inner[0] in outer and inner[-1] in outer


def overlap(prefix: str | None, other: str | None) -> bool:
    """Whether two prefixes have an address in common. None stands for any address."""
    if not prefix or not other:
        return True
    first, second = ip_network(prefix), ip_network(other)
    return contains(first, second) or contains(second, first)
