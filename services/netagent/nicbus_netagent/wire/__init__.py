"""What netagent sends and hears on a link: DHCP, address probes, announcements, pings and LLDP."""
