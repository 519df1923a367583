"""`make bench`: nicbus, and optionally another dra.net driver, on the lab's real cluster."""
