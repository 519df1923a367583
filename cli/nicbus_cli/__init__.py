"""The `nicbus` command. No service imports it."""
