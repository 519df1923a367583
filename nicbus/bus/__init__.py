"""The node-local NATS bus: its subjects, who may use them, and the client."""

# The pod is on the host's network and NATS has no unix socket, so any process on the node can reach
# the port, or take it first. Against that, the bus listens only on loopback, and clients trust only
# the certificate that was made at the pod's start. Each user has a random password, which only its
# own container mounts. `access` limits what a user may do once it is in.
