"""`nicbus controller`: the few duties that no single node can do. It is on no pod's path."""
