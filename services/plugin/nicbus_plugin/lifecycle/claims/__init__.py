"""A claim's way from the kubelet's prepare to its release, and the answers to the kubelet."""
