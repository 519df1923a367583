"""What the services share: messages, the bus, claim config, the API client and the CLI."""

__version__ = "0.1.0"

DRIVER = "dra.net"
