"""Special cases for speed that do I/O. The plugin is correct without any of them."""
