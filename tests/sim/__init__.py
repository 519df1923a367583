"""The product's plugin and claim logic, run against models on a virtual clock."""
