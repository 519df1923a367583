"""Special cases for speed. Each has one entry point, and does nothing unless that is called."""
