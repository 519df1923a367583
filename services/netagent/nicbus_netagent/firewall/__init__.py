"""What a pod's links may pass: its network policy, and the guard against forgery.

Only a node that has a pod with a link loads this package.
"""
