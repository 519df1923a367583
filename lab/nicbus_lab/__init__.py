"""A throwaway Kubernetes cluster and a QEMU guest, for the demo and the tests."""
