"""The node as the plugin knows it. Each fact has one owner: a pod, its sandbox, or a claim.

Each of the three has a module with a struct for each phase and a table of the legal transitions.
`moves` checks that table and makes every change of phase.
"""
