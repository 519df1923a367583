"""Does all kernel work: discovery, snapshot, attach and restore."""
