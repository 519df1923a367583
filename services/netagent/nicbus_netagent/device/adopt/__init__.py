"""Devices that are in a pod with no record of how they got there."""

# DraNet does not record route metrics, the flags and lifetimes of addresses, qdiscs, offloads or
# GSO and GRO sizes, so a link that it moved does not get those back. A pod that is deleted between
# DraNet's end and nicbus's start is seen by neither: the kernel destroys a virtual link, and hands
# back a physical one under the pod's name for it.
