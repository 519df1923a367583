"""The RDMA side of a device."""
