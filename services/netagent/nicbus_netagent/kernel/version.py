"""What depends on the kernel's version, where asking the kernel would change something."""

import os
import re

RELEASE = os.uname().release
NUMBER = tuple(map(int, re.findall(r"\d+", RELEASE)[:2]))

# Older ones lack ethtool's netlink, permanent MACs or dump filters: a restore would be partial.
OLDEST = (5, 10)
# Older ones ignore IFLA_NEW_IFINDEX. A moved link keeps its index if that is free, or gets any.
MOVES_TO_INDEX = NUMBER >= (5, 13)
NAMES_HARDWARE = NUMBER >= (5, 14)  # With IFLA_PARENT_DEV_NAME.
LISTS_RSS_CONTEXTS = NUMBER >= (6, 12)
# Up to 6.12 at least, rxe and siw devices can't change their namespace.
MAY_MOVE_SOFT_RDMA = NUMBER > (6, 12)


def require_supported() -> None:
    """Raises ValueError."""
    if NUMBER < OLDEST:
        raise ValueError(
            f"this node runs Linux {RELEASE}, and nicbus needs {OLDEST[0]}.{OLDEST[1]} or later "
            "to put devices back as they were: upgrade the node, or keep nicbus off it"
        )
