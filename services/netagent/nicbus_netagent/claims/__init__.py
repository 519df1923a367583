"""A claim's life, from prepare to release: ordering, journalling and reporting."""
