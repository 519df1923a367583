"""A device's interface, in the form that a claim's status and the metadata files share."""

import ipaddress

from nicbus.bus.claim_messages import DeviceStatus
from nicbus.kube.claims import NetworkData

MAX_IPS = 16  # The API server's limit.


def network_data(device: DeviceStatus) -> NetworkData | None:
    if not (device.interface_name or device.hardware_address or device.ips):
        return None
    ips = dict.fromkeys(str(ipaddress.ip_interface(ip)) for ip in device.ips)
    return NetworkData(
        interface_name=device.interface_name,
        hardware_address=device.hardware_address,
        ips=tuple(ips)[:MAX_IPS],
    )
