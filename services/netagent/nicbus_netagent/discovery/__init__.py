"""What devices the node has, which of them may be offered, and how healthy they are."""

from nicbus_netagent.discovery.inventory import Discovery

__all__ = ["Discovery"]
