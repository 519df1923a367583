"""The subcommands that are not services."""
