"""The Kubernetes API: one module for each kind of object, and the client that reads them.

A shape declares only the fields that nicbus reads, and decoding skips the rest. Where commands read
more of a kind than a service does, a `Detailed` subclass adds those fields, so that no service
keeps them for each object that it watches.

Nothing is imported here, so that a shape costs no HTTP client.
"""
