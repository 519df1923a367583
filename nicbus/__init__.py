"""What the services share: messages, the bus, claim config, the API client and the CLI."""

__version__ = "0.2.0"  # `make install-yaml` copies it to the chart.

DRIVER = "dra.net"
