"""What the services share: claim config, the bus, the API client and providers."""

__version__ = "0.2.0"  # `make install-yaml` copies it to the chart.

DRIVER = "dra.net"
