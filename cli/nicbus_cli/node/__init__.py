"""The commands that run on a node, or look at one through its bus."""
