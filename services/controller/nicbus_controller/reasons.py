"""The reasons of the controller's Events, each with its cause and its remedy."""

import enum


#: @topic Events from the controller
#: Each is written once when its state begins. Those on a class are in the namespace `default`.
#: Kubernetes deletes an Event after an hour, while `nicbus check` and `nicbus explain` go on
#: reporting the state.
class Reason(enum.StrEnum):
    #: On a DeviceClass. Its config would be refused, whatever the claim.
    #: Remedy: Mend the field that the message names. Waiting pods then start.
    INVALID_CONFIG = "InvalidConfig"
    #: On a DeviceClass. One of its pools has no free address, or a node has found none that it can
    #: use.
    #: Remedy: [Grow the pool](../guides/pools.md).
    POOL_FULL = "PoolFull"
    #: On a Service. It has `spec.selector`, a cluster IP or a bad `dra.net/selector`, or is over a
    #: limit. It gets no endpoints.
    #: Remedy: Write what the message says.
    INVALID_SERVICE = "InvalidService"
    #: On a Service. No class is on the network that its label names.
    #: Remedy: Mend the label, or make the class.
    UNKNOWN_NETWORK = "UnknownNetwork"
    #: On a Service. Its `spec.selector` was removed, and Kubernetes keeps the slices with its pods'
    #: eth0 addresses.
    #: Remedy: Delete the Service, and make it anew.
    LEFTOVER_ENDPOINTS = "LeftoverEndpoints"
    #: On a Service. A selected pod has an address that is never published. The workload added it,
    #: or it belongs to the pod network, a ServiceCIDR, a node or another namespace. Or it is a
    #: loopback, link-local or multicast address.
    #: Remedy: Run `nicbus explain service/NAME`, which lists those addresses.
    ADDRESS_WITHHELD = "AddressWithheld"
    #: On a Service. Its namespace's Services have 20,000 endpoints, counting each distinct port of
    #: a Service as one more.
    #: Remedy: Select fewer pods. Those that were left out are added once 400 places are free.
    TOO_MANY_ENDPOINTS = "TooManyEndpoints"
    #: On a Service. The API server refused to store an EndpointSlice, as under a quota.
    #: Remedy: Mend the cause that the message quotes.
    SLICE_REFUSED = "EndpointSliceRefused"
