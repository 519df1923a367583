"""A link as `ip`, `tc`, `ethtool` and /proc/sys show it, less what changes by itself."""

import json
from collections.abc import Callable
from typing import Any

from nicbus_lab.wait import wait_for

Json = dict[str, Any]

SCRIPT = """
for command in "address show dev $1" "-4 route show table all" "-6 route show table all" \
    "-4 rule" "-6 rule" "neighbour show dev $1 nud permanent" "neighbour show proxy dev $1" \
    "token get dev $1"; do
  ip -json -details $command; echo @@
done
ip -json -details link show dev "$1"; echo @@
tc -json qdisc show dev "$1"; echo @@
ethtool --show-features "$1"; ethtool --show-priv-flags "$1" 2>/dev/null || true; echo @@
cd /proc/sys/net; grep -rs '' ipv4/conf/"$1" ipv6/conf/"$1" ipv4/neigh/"$1" ipv6/neigh/"$1" || true
"""
VOLATILE = {
    "ifindex",
    "link_netnsid",
    "valid_life_time",
    "preferred_life_time",
    "expires",
    "tentative",
    "refcnt",
    "stats",
    "stats64",
    "gc_timer",
    "hello_timer",
}


def take(sh: Callable[[str, str], str], link: str) -> Json:
    picture = _parse(sh(SCRIPT, link), link)
    if _is_settled(picture):
        return picture
    return wait_for(
        lambda: _parse(sh(SCRIPT, link), link), f"{link} to settle", until=_is_settled, timeout_s=10
    )


def _is_settled(picture: Json) -> bool:
    """The kernel acts on a change of carrier up to a second after it."""
    flags = picture["link"]["flags"]
    return not ("LOWER_UP" in flags and "NO-CARRIER" in flags and "DORMANT" not in flags)


def _parse(output: str, name: str) -> Json:
    *tables, ethtool, sysctls = output.split("@@\n")
    address, routes4, routes6, rules4, rules6, neighbours, proxies, token, (link,), qdiscs = (
        json.loads(table.strip() or "[]", object_hook=_steady) for table in tables
    )
    addresses = address[0]["addr_info"]
    # IPv6's local routes only mirror the addresses, a second or two later.
    routes6 = [r for r in routes6 if (r.get("table"), r.get("protocol")) != ("local", "kernel")]
    return {
        "link": link,
        # The order of IPv4 addresses decides which is the source.
        "addresses": [entry for entry in addresses if entry["family"] == "inet"]
        + _sorted([entry for entry in addresses if entry["family"] != "inet"]),
        "routes": _sorted([route for route in routes4 + routes6 if _uses(route, name)]),
        "rules": {"ipv4": _sorted(rules4), "ipv6": _sorted(rules6)},
        "neighbours": _sorted(neighbours + proxies),
        "token": token,
        "qdiscs": qdiscs,
        "ethtool": _pairs(ethtool),
        "sysctls": _pairs(sysctls),
    }


def _steady(entry: Json) -> Json:
    return {key: value for key, value in entry.items() if key not in VOLATILE}


def _uses(route: Json, name: str) -> bool:
    return any(hop.get("dev") == name for hop in (route, *route.get("nexthops", ())))


def _sorted(entries: list[Json]) -> list[Json]:
    return sorted(entries, key=lambda entry: json.dumps(entry, sort_keys=True))


def _pairs(text: str) -> dict[str, str]:
    pairs = (line.partition(":") for line in text.splitlines())
    return {key.strip(): value.strip() for key, _, value in pairs if value.strip()}
