"""What nicbus reads of DraNet in order to take over from it. Nothing here writes."""

from nicbus.dranet.lock import is_live
from nicbus.dranet.records import Moved, read_devices

__all__ = ["Moved", "is_live", "read_devices"]
