"""Watching claimed devices, and putting right what has changed under them."""
