"""Faces the kubelet and the container runtime, and forwards their calls to netagent."""
