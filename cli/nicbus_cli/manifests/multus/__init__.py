"""Converts the manifests of Multus and its plugins, with no cluster."""
