"""Addresses that are unique in their network, each locked by an IPAddress object."""

from nicbus_plugin.ipam.allocator import Allocator
from nicbus_plugin.ipam.needs import HOLD_KIND, Ask

__all__ = ["HOLD_KIND", "Allocator", "Ask"]
