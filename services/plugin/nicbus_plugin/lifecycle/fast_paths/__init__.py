"""Work that is done sooner than it must be. The lifecycle is correct without any of it."""
