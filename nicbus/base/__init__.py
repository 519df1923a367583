"""Small tools that know nothing of claims, the bus or Kubernetes."""
