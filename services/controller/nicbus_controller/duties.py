"""Every duty. To add one, write a function from a Term to its jobs, and list it here."""

from nicbus_controller.endpoints.duty import endpoints
from nicbus_controller.leaf_groups import leaf_groups
from nicbus_controller.pools.duty import pools
from nicbus_controller.term import Duty

DUTIES: list[Duty] = [
    endpoints,
    pools,
    leaf_groups,
]
