"""Tells a link's neighbours which MAC now has an address."""

from collections.abc import Sequence
from ipaddress import IPv6Address, ip_interface

from nicbus_netagent.wire import frames
from nicbus_netagent.wire.port import Port, speak


def announce(port: Port, addresses: Sequence[str]) -> None:
    """Send a gratuitous ARP or an unsolicited advertisement for each address, on Ethernet only."""
    if not addresses or not port.is_ethernet:
        return
    mac = port.mac_bytes
    with speak(port) as channel:
        for address in (ip_interface(text).ip for text in addresses):
            if isinstance(address, IPv6Address):
                channel.send(frames.advertisement(mac, address))
            else:
                channel.send(frames.arp(frames.ARP_REQUEST, mac, address, address))
