"""The duty for pools: it frees what no node will, and reports on pools and classes."""
