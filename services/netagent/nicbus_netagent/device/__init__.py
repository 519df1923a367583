"""One device: examine it, plan for it, attach it to a pod and restore it. These calls block."""
