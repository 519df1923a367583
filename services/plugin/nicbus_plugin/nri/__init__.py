"""The container runtime's side: NRI."""
