"""A link in its pod: running the stages of the settings, and applying the plan."""
