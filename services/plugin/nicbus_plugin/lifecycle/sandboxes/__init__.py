"""A sandbox's way from RunPodSandbox to its end, and the answers to the runtime's calls."""
