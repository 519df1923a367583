"""The record of each claim on the disk, from which its devices are restored."""
