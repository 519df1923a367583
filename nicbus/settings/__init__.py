"""The flags that every service takes."""
