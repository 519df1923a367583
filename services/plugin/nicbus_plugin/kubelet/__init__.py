"""The kubelet's side: registration, claims and health over gRPC."""
