"""Every decision of the plugin, with no I/O, no asyncio and no clock.

`step.step` applies one input to the state and returns effects, which the driver carries out.
"""
