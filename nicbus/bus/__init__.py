"""The node-local NATS bus: its subjects, who may use them, and the client."""

from nicbus.imports import without

# nats-py would load the one for websockets, which the bus does not use: 10 MiB in netagent.
# The other, 1 MiB in each service, is for telling the server its version, which nothing reads.
with without("aiohttp"), without("importlib.metadata"):
    import nats  # noqa: F401
