"""The node-local NATS bus: its subjects, who may use them, and the client."""

from nicbus.imports import without

# nats-py would load it for websockets, which the bus does not use: 10 MiB in netagent.
with without("aiohttp"):
    import nats  # noqa: F401
