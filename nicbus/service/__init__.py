"""What every service is made of: its start and stop, logs, failures and status."""
