"""The commands that read manifest files and need no cluster: `validate` and `convert`."""
