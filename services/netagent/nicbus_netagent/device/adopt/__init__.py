"""Devices that are in a pod with no record of how they got there."""
