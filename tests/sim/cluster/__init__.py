"""Models of what all nodes share: the API server, and Kubernetes' own controllers."""
