"""One module for each section or setting: its struct, checks, merge rule and rule for a class."""
