"""Attributes, base config and profiles from a cloud or a webhook. Services use `facade`."""
