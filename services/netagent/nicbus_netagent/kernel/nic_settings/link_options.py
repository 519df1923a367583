"""What `ip link set` changes of some links only: protodown, a dummy's carrier, a kind's options."""

from nicbus_netagent.kernel import links, netlink
from nicbus_netagent.kernel.netlink import NESTED, attribute, integer, text, u32
from nicbus_netagent.kernel.nic_settings.nic import Group, Nic, Values

# linux/if_link.h
_CARRIER, _PROTO_DOWN, _INFO_KIND, _INFO_DATA = 33, 39, 1, 2
_SWITCHES = {"protodown": _PROTO_DOWN, "carrier": _CARRIER}
_MACVLAN = {"mode": 1, "flags": 2, "bcqueuelen": 7}
_OPTIONS = {
    "vlan": {"flags": 2, "egress-qos-map": 3, "ingress-qos-map": 4},
    "macvlan": _MACVLAN,
    "macvtap": _MACVLAN,
}
_QOS_MAPPING = 1  # From one priority to another, as two u32s. A mapping to 0 is none.


def _read(nic: Nic) -> Values:
    link = links.get_attributes(nic.ns.route, nic.index)
    info = netlink.attributes(link.get(links.IFLA_LINKINFO, b""))
    kind, data = text(info.get(_INFO_KIND)), netlink.attributes(info.get(_INFO_DATA, b""))
    values = {"protodown": link.get(_PROTO_DOWN, b"\0")}
    if kind == "dummy":  # Any other's carrier is not set, but found.
        values["carrier"] = link[_CARRIER]
    for option, number in _OPTIONS.get(kind, {}).items():
        values[f"{kind} {option}"] = data.get(number, b"")
    return values


def _write(nic: Nic, name: str, saved: bytes, present: bytes) -> None:
    if name in _SWITCHES:
        links.set_attribute(nic.ns.route, nic.index, _SWITCHES[name], saved)
        return
    kind, option = name.split()
    number = _OPTIONS[kind][option]
    if option.endswith("qos-map"):
        cleared = (
            attribute(_QOS_MAPPING, pair[:4] + bytes(4)) for _, pair in netlink.walk(present)
        )
        number, saved = number | NESTED, b"".join(cleared) + saved
    elif name == "vlan flags":  # They are reported with a mask of all bits, which is refused.
        saved = saved[:4] + u32(integer(saved[:4]) ^ integer(present[:4]))
    links.set_kind_data(nic.ns.route, nic.index, kind, attribute(number, saved))


OPTIONS = Group("link options", _read, _write)
