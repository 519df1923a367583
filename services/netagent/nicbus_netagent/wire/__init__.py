"""What netagent sends on a link itself: DHCP, probes for an address, and announcements."""
