"""What nicbus reads of DraNet in order to take over from it. Nothing here writes.

Import `records` where it is used: only a pod that ran before nicbus did needs it.
"""

from nicbus.dranet.lock import is_live

__all__ = ["is_live"]
