"""`interface.bridge`: a veth whose other end is a port of one of the node's bridges."""

from typing import Annotated

from nicbus.config.fields import Synonyms
from nicbus.config.forms import Flag, Object
from nicbus.config.sections.link_type import TypeBlock
from nicbus.config.sections.rates import RATE
from nicbus.config.setting import Section


class Bridge(Section, frozen=True):
    hairpin: Annotated[
        bool | None,
        Flag(),
        "The bridge may send a frame back to this port",
        Synonyms("hairpinmode"),
    ] = None
    ingress_rate: Annotated[int | None, RATE, "The limit towards the pod; 0 is none"] = None
    egress_rate: Annotated[int | None, RATE, "The limit from the pod; 0 is none"] = None


class _Bridge(TypeBlock[Bridge]):
    link_type = "Bridge"


#: @field interface.bridge: Its rates do the same as `interface.ingressRate` and
#: `interface.egressRate`. With STP on, the pod starts before its port forwards.
BRIDGE = _Bridge("interface.bridge", Object(Bridge), "Settings of a veth into a bridge")
