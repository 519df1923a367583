"""The Kubernetes API: requests, watches and the shapes that all objects share.

Nothing is imported here, so that `quantity` and `objects` cost no HTTP client.
"""
