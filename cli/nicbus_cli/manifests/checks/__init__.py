"""What `nicbus validate` looks for."""
