"""The opaque config of a claim or class: its structs, parsing, merging and checks."""
