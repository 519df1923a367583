"""The product's plugin, controller and claim logic, run against models on a virtual clock."""
