"""Streams the inventory into ResourceSlices."""
