"""The real kernel behind the protocols in `claims.seams` and `monitor.seams`."""
