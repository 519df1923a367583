"""A link on the host: recording it, letting it leave, and making it as it was again."""
