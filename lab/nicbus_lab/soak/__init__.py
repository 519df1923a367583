"""Random pod churn under random faults, checked against docs/operating/reliability.md."""
