"""The config's `verify`: checking that a device's network works."""
