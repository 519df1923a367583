"""Random pod churn under random faults, checked against the promises in docs/reliability.md."""
