"""NetworkManager and systemd-networkd, which run DHCP on a link that comes back."""

import re

import pytest

from nicbus_lab import programs
from nicbus_lab.programs import Package
from tests.support import wait_for

PACKAGES = {
    "NetworkManager": Package(("NetworkManager",), debian="network-manager"),
    "systemd-networkd": Package(
        ("systemd-networkd",), debian="systemd", search="/usr/lib/systemd:/lib/systemd"
    ),
    "dbus-daemon": Package(("dbus-daemon",), debian="dbus-daemon"),
}
BUS = """<busconfig>
<type>system</type><listen>unix:path=/run/dbus/system_bus_socket</listen>
<policy context="default"><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/>
</policy></busconfig>"""
# What a distribution's defaults come to: DHCP on every wired link.
DHCP_FILES = {
    "NetworkManager": {
        "/etc/NetworkManager/NetworkManager.conf": "[main]\ndns=none\nrc-manager=unmanaged\n",
        "/etc/NetworkManager/system-connections/wired.nmconnection": (
            "[connection]\nid=wired\ntype=ethernet\nmulti-connect=3\n"
            "[match]\ninterface-name=data*;other*\n"
            "[ipv4]\nmethod=auto\nroute-metric=500\n[ipv6]\nmethod=disabled\n"
        ),
    },
    "systemd-networkd": {
        "/etc/systemd/network/80-wired.network": (
            "[Match]\nName=data* other*\n[Network]\nDHCP=ipv4\nLinkLocalAddressing=no\n"
        ),
        "/etc/passwd": "root:x:0:0::/:/bin/sh\nsystemd-network:x:192:192::/:/bin/false\n",
        "/etc/machine-id": "0123456789abcdef0123456789abcdef\n",
    },
}
# With /sys read-only they expect no udev.
START = "mount --make-rslave /; mount -o remount,bind,ro /sys; mount --bind /run/etc /etc; exec $1"


def documented_files(config, manager):
    """Each block of install.md that starts with a path of that manager's."""
    text = (config.rootpath / "docs/guides/install.md").read_text()
    blocks = dict(re.findall(r"```ini\n# (/etc/\S+)\n(.*?)```", text, re.DOTALL))
    folder = "/etc/NetworkManager/" if manager == "NetworkManager" else "/etc/systemd/"
    return {path: content for path, content in blocks.items() if path.startswith(folder)}


def start(host, manager, files):
    programs.require([PACKAGES[manager], PACKAGES["dbus-daemon"]])
    for path, content in files.items():
        host.write(f"/run{path}", content)
    host.sh("find /run/etc -name '*.nmconnection' -exec chmod 600 {} +; mkdir /run/dbus")
    host.write("/run/bus.conf", BUS)
    host.spawn("dbus-daemon", "--config-file=/run/bus.conf", "--print-address").wait_output("unix:")
    command = manager + " --no-daemon --debug" * (manager == "NetworkManager")
    host.spawn("unshare", "--mount", "sh", "-ec", START, "sh", command, name=manager)


@pytest.mark.parametrize("manager", DHCP_FILES)
def test_the_documented_rule_keeps_a_manager_off_a_link_and_without_it_an_event_tells(
    host, agent, pytestconfig, manager
):
    host.switch.add_address("192.0.2.1/24")
    host.switch.dnsmasq("--dhcp-range=192.0.2.100,192.0.2.110,2m")
    for name in ("data0", "other0"):
        host.add_nic(name)
    host.add_nic("other1")
    before = host.dump("data0")
    pods = [agent.start_pod("data0"), agent.start_pod("other0")]
    start(host, manager, DHCP_FILES[manager] | documented_files(pytestconfig, manager))
    wait_for(lambda: host.addresses("other1"), f"{manager} to be at work")

    for pod in pods:
        agent.end_pod(pod)

    failure = agent.wait_failure("NetworkDeviceChanged", "gave other0 the address 192.0.2.1")
    assert "and a default route" in failure.message
    assert (host.dump("data0"), agent.failures) == (before, [failure])
