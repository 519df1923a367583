"""The API server's side: reading pods and claims, and writing statuses and wakes."""
