"""The forms of text that several settings share: addresses, prefixes, MACs and names."""

import re
from ipaddress import IPv4Network, IPv6Address, ip_address, ip_network

from nicbus.config.addresses import Address
from nicbus.config.forms import MAX_TEXT, Text, Unfit

MAX_NAME_BYTES = 15
MAX_LABEL = 63  # Of a DNS label, and of the value of a Kubernetes label.
# Beside each link's folder, /proc/sys/net/*/conf has these, which stand for other links.
RESERVED_NAMES = (".", "..", "all", "default")


def span(text: str) -> tuple[Address, Address]:
    """The first and last address of `a`, `a/len` or `a-b`."""
    if "/" in text:
        network = ip_network(_prefix(text))
        return network[0], network[-1]
    first, dash, last = text.partition("-")
    low, high = _address(first.strip()), _address(last.strip() if dash else first)
    if low.version != high.version or int(low) > int(high):
        raise Unfit("use two addresses of one family, the lower first")
    return low, high


def _address(text: str) -> Address:
    if "%" in text:
        raise Unfit("leave out the zone (%...): the address belongs to the claimed interface")
    address = ip_address(text)
    return (address.ipv4_mapped if isinstance(address, IPv6Address) else None) or address


def _split_cidr(text: str) -> tuple[Address, int]:
    host, slash, length = text.partition("/")
    address = _address(host)
    if not slash:
        usual = 24 if address.version == 4 else 64
        raise Unfit(
            f"add a prefix length (CIDR form), as in {address}/{usual}, "
            f"or /{address.max_prefixlen} for one address"
        )
    if re.fullmatch(r"[0-9]+", length):
        # The length of an IPv4-mapped prefix counts all 128 bits.
        bits = int(length) - (96 if address.version == 4 and ":" in host else 0)
    else:
        network = IPv4Network(f"0.0.0.0/{length}")
        bits = network.prefixlen if address.version == 4 and str(network.netmask) == length else -1
    if not 0 <= bits <= address.max_prefixlen:
        raise Unfit(f"use a prefix length from 0 to {address.max_prefixlen}")
    return address, bits


def _bare_address(text: str) -> str:
    if "/" in text:
        raise Unfit(f"leave out the prefix length, as in {_address(text.partition('/')[0])}")
    return str(_address(text))


def _own_address(text: str) -> str:
    address, bits = _split_cidr(text)
    if address.is_unspecified:
        raise Unfit("use a unicast address, or interface.addressing: Unnumbered for none")
    if address.version == 6 and (address.is_multicast or address.is_loopback):
        raise Unfit("use a unicast address other than ::1")
    return f"{address}/{bits}"


def _prefix(text: str) -> str:
    if text.lower() in ("default", "all", "any"):
        raise Unfit("use 0.0.0.0/0 or ::/0")
    address, bits = _split_cidr(text)
    return str(ip_network(f"{address}/{bits}", strict=False))


def _span(text: str) -> str:
    if "/" in text:
        return _prefix(text)
    low, high = span(text)
    return str(low) if low == high else f"{low}-{high}"


def _mac(text: str) -> str:
    if re.fullmatch(r"[0-9a-f]{1,2}([:-])[0-9a-f]{1,2}(\1[0-9a-f]{1,2})+", text := text.lower()):
        octets = bytes(int(part, 16) for part in re.split("[:-]", text))
    elif re.fullmatch(r"[0-9a-f]{4}(\.[0-9a-f]{4})+|[0-9a-f]+", text):
        octets = bytes.fromhex(text.replace(".", ""))
    else:
        raise ValueError(text)
    if len(octets) not in (6, 8, 20):
        raise ValueError(text)
    return octets.hex(":")


def _own_mac(text: str) -> str:
    octets = bytes.fromhex(_mac(text).replace(":", ""))
    if len(octets) == 6 and (octets[0] & 1 or not any(octets)):
        raise Unfit("use a unicast MAC (even first byte, not all zeros), as in 02:00:5e:00:53:01")
    return octets.hex(":")


def _link_name(text: str) -> str:
    raw = text.encode()
    if len(raw) > MAX_NAME_BYTES:
        raise Unfit(f"use a name of at most {MAX_NAME_BYTES} bytes; this one has {len(raw)}")
    if text in RESERVED_NAMES:
        raise Unfit("the kernel reserves this name, so use another")
    if any(byte in b"/:% " for byte in raw):
        raise ValueError(text)
    if 0xA0 in raw:
        raise Unfit("the kernel takes byte 0xa0 in this name for a space, so use another")
    return text


def _dns_name(text: str, pattern: str) -> str:
    if len(text) > MAX_LABEL or not re.fullmatch(pattern, text):
        raise ValueError(text)
    return text


_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_LABELS = rf"{_LABEL}(\.{_LABEL})*"
_IP = "[0-9a-fA-F:.]+"
_CIDR = f"{_IP}/[0-9.]+"
_MAC = "a MAC of 6, 8 or 20 bytes, as in 02:00:5e:00:53:01"

IP = Text(_bare_address, "an IP address, as in 192.0.2.1", pattern=_IP)
OWN_ADDRESS = Text(
    _own_address, "an IP address and prefix length, as in 192.0.2.5/24", pattern=_CIDR
)
PREFIX = Text(_prefix, "a CIDR prefix, as in 198.51.100.0/24", pattern=_CIDR)
SPAN = Text(
    _span,
    "an IP address, a CIDR prefix or a span, as in 192.0.2.10-192.0.2.19",
    pattern=f"{_CIDR}|{_IP}( *- *{_IP})?",
)
MAC = Text(_mac, _MAC, pattern="[0-9a-fA-F:.-]+")
OWN_MAC = Text(_own_mac, _MAC, pattern=MAC.pattern)
LINK_NAME = Text(
    _link_name, "a name of up to 15 bytes without '/', ':', '%' or spaces", pattern="[^/:% ]{1,15}"
)
DNS_LABEL = Text(
    lambda text: _dns_name(text, _LABEL),
    f"a name of up to {MAX_LABEL} lower-case letters, digits and '-', as in team-a",
    pattern=_LABEL,
)
NETWORK_NAME = Text(
    lambda text: _dns_name(text, _LABELS),
    f"a name of up to {MAX_LABEL} lower-case letters, digits, '-' and '.', as in storage-a",
    pattern=_LABELS,
)
ANY_TEXT = Text(str, f"one line of text, of at most {MAX_TEXT} characters")
