"""Finds out what happened while the plugin, netagent or the runtime was away.

The sources are the checkpoint (`restart`), the runtime's list of sandboxes (`synchronize`,
`relist`) and netagent's journal (`reconcile`). What is still to be found out about a sandbox is in
`state.doubts` and `state.unwatched`.
"""
