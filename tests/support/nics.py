"""A NIC with every kind of setting that a move loses or a workload can change."""

from tests.support import wait_for

SETTINGS = (
    "link set {0} alias 'rail 0' txqueuelen 2000 promisc on gso_max_size 32000 group 4",
    "link property add dev {0} altname rail-zero",
    "address add 192.0.2.11/24 dev {0} label {0}:b",
    "address add 203.0.113.1 peer 203.0.113.2/32 dev {0}",
    "address add 2001:db8:2::10/64 dev {0} noprefixroute metric 77",
    "address add 2001:db8:3::10/64 dev {0} valid_lft 9000 preferred_lft 8000",
)
ROUTES = (
    "route add 198.51.100.0/25 via 192.0.2.1 dev {0} metric 5 mtu 1400 proto 42 src 192.0.2.11",
    "route add 198.51.100.128/25 via 203.0.113.77 dev {0} onlink initcwnd 20",
    "route add 198.51.100.0/24 via 192.0.2.1 dev {0} table 120",
    "route add 203.0.113.64/26 dev {0} scope link table 70000",
    "route add 2001:db8:8::/64 via 2001:db8:1::1 dev {0} src 2001:db8:1::10 pref high metric 99",
    "route add 2001:db8:9::/64 via fe80::1 dev {0} table 120",
    "rule add from 192.0.2.10 fwmark 7 table 120 priority 1200",
    "rule add not oif {0} to 203.0.113.64/26 table 70000 priority 1201",
    "nexthop add id 7 via 192.0.2.7 dev {0}",
    "route add 203.0.113.128/26 nhid 7",
    "neighbour add 192.0.2.50 lladdr 02:00:00:00:00:50 dev {0} nud permanent",
    "neighbour add 2001:db8:1::50 lladdr 02:00:00:00:00:51 dev {0} nud permanent router",
    "neighbour add proxy 192.0.2.60 dev {0}",
)
SYSCTLS = {
    "ipv4/conf/{0}/rp_filter": "2",
    "ipv4/conf/{0}/arp_ignore": "1",
    "ipv4/neigh/{0}/base_reachable_time_ms": "45000",
    "ipv6/conf/{0}/accept_ra": "0",
    "ipv6/conf/{0}/mtu": "1480",
    "ipv6/neigh/{0}/gc_stale_time": "90",
}


def settled_dump(host, name="data0"):
    """The link's picture, once no address of it is still being checked for duplicates."""
    wait_for(lambda: "tentative" not in host.run("ip", "address", "show", name), "DAD to end")
    return host.dump(name)


def add_rich_nic(host, name="data0"):
    """Returns its picture."""
    host.add_nic(name, "192.0.2.10/24", "2001:db8:1::10/64", mtu=9000)
    host.ip(*(command.format(name) for command in SETTINGS))
    host.write(f"/proc/sys/net/ipv6/conf/{name}/dad_transmits", "0")
    settled_dump(host, name)
    host.ip(*(command.format(name) for command in ROUTES))
    for key, value in SYSCTLS.items():
        host.write("/proc/sys/net/" + key.format(name), value)
    host.run("ethtool", "-K", name, "tso", "off")
    host.run("tc", "qdisc", "add", "dev", name, "root", "handle", "1:", "pfifo", "limit", "77")
    return settled_dump(host, name)
