"""Turns failures into Events, and serves the metrics and health of the node."""
