"""`nicbus test`: claims a class's devices on each node, probes the fabric, and names the causes."""
