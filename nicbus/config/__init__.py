"""The opaque config of a claim or class.

`sections/` has a module for each setting, and `model` registers each with one line. The parser,
the merger, the checker and the schema work from that model, and know no setting by name.
"""
