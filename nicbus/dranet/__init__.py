"""What nicbus reads of DraNet in order to take over from it. Nothing here writes."""

from nicbus.dranet.lock import is_live
from nicbus.dranet.records import Moved, as_recorded, read_devices

__all__ = ["Moved", "as_recorded", "is_live", "read_devices"]
