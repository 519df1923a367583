"""Addresses that are unique across the cluster, each locked by an IPAddress object."""

from nicbus_plugin.ipam.allocator import HOLD_KIND, Allocator

__all__ = ["HOLD_KIND", "Allocator"]
