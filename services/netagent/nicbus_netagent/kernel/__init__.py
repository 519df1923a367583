"""Reading and writing the kernel. These calls block, so slow ones run in worker threads."""

from nicbus.base.imports import defer

# Its __init__ loads every API that it has, where only the message classes are used.
defer("pyroute2")
import pyroute2.config  # noqa: E402, F401 (they import this from the package)
