"""What a MultiNetworkPolicy means. Nothing here does I/O.

The plugin enforces that meaning, and `explain` and `validate` report on it.
"""
