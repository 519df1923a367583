"""What the plugin must find out about a sandbox that it did not see start.

After a restart, the runtime's list says little about each sandbox. A doubt stays in the sandbox's
`doubts` until its answer comes. RunPodSandbox settles all three, as that sandbox is new.
Whether containers ran meanwhile is the subject of `unwatched`.
"""

from enum import Enum, auto


class Doubt(Enum):
    # The runtime listed the sandbox with no sign of life. A CreateContainer or an attach shows that
    # it lives. If netagent finds its namespace gone, it ends.
    IS_ALIVE = auto()

    # netagent has not said what the sandbox has, since the runtime listed it. No attach begins
    # until the reply to Sync says so.
    WHAT_IS_ATTACHED = auto()

    # DraNet, or a netagent whose journal was lost, may have left devices in the sandbox. Each
    # prepare has netagent look for them there, for as long as the namespace exists.
    HAS_STRAY_DEVICES = auto()
