"""The node-local NATS bus: its subjects, who may use them, and the client."""
