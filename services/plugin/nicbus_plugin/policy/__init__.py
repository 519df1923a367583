"""Keeps each pod's network policy in force. `nicbus.policy` has what a policy means.

Only `gate` is always loaded. It loads the rest as policies appear.
"""
