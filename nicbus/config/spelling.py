"""Guesses which key was meant."""

import difflib
import re
from collections.abc import Iterator

import msgspec

from nicbus.config.fields import fields_of
from nicbus.config.forms import ListOf, Object, either
from nicbus.config.model import Config

# Words from iproute2, CNI configs and DraNet's pages that look nothing like our key.
SYNONYMS = {
    "destination": ("dst", "dest", "to", "ip", "ipaddress", "address", "cidr"),
    "gateway": ("gw", "via", "nexthop", "router"),
    "source": ("src", "from", "prefsrc"),
    "hardwareAddr": ("mac", "macaddr", "macaddress", "lladdr"),
    "addresses": ("ip", "ips", "ipaddress", "ipaddresses"),
    "name": ("ifname", "interfacename"),
    "subnet": ("range", "cidr", "network"),
    "rangeStart": ("start",),
    "rangeEnd": ("end",),
    "priority": ("pref",),
    "metric": ("priority",),
    "table": ("lookup",),
    "spoofCheck": ("spoofchk",),
    "minSpeed": ("speed",),
    "tos": ("tc", "tclass", "trafficclass"),
    "sourceRouting": ("sbr",),
    "when": ("if", "selector", "filter"),
    "qos": ("vlanqos",),
    "id": ("vlanid", "vid", "tag"),
    "sysctls": ("sysctl",),
    "promiscuous": ("promisc",),
    "allMulticast": ("allmulti",),
    "txQueueLen": ("txqlen",),
    "hairpin": ("hairpinmode",),
}


def advise(key: str, section: type[msgspec.Struct]) -> str:
    """The remedy for a key that `section` does not have."""
    keys = list(fields_of(section))
    word = re.sub(r"[\s_-]", "", key[:64].lower())
    plain = {name.lower(): name for name in keys}
    plain |= {other: name for name in keys for other in SYNONYMS.get(name, ())}
    if word in plain:
        return f"unknown key, did you mean {plain[word]}?"
    if homes := [path for path in _paths(Config) if path.rpartition(".")[2].lower() == word]:
        return f"unknown key here, did you mean {either(homes)}?"
    if near := difflib.get_close_matches(word, [name.lower() for name in keys], n=1, cutoff=0.6):
        return f"unknown key, did you mean {plain[near[0]]}?"
    return f"unknown key, use {either(keys)}"


def _paths(section: type[msgspec.Struct], prefix: str = "") -> Iterator[str]:
    for key, field in fields_of(section).items():
        yield prefix + key
        match field.form:
            case Object(inner):
                yield from _paths(inner, f"{prefix}{key}.")
            case ListOf(Object(inner)):
                yield from _paths(inner, f"{prefix}{key}[].")
