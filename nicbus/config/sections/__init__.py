"""One module for each section or setting of the config."""
