"""One device: record it, plan for it, give it to a pod and bring it back. These calls block."""
