"""Which switch port each device is cabled to, as LLDP says."""
