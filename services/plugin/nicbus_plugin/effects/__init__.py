"""Runs the lifecycle, and carries out what it asks of netagent, the API server and the disk."""
