"""Checks the dra.net configs in manifest files, with no cluster."""
