"""The duty that writes the EndpointSlices of Services on claimed networks."""
