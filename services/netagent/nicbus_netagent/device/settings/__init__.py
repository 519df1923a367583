"""One module for each setting of the config: what it plans, applies and undoes."""
