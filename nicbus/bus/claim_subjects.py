"""The subjects between the plugin and netagent, with the types that travel on each."""

from nicbus.bus import claim_messages as m
from nicbus.bus.messages import AskStatus, Empty
from nicbus.bus.policy_messages import ChangePeers, SetRules
from nicbus.bus.subjects import Call, Feed, status

PREPARE = Call("nicbus.claim.prepare", m.Prepare, Empty, may_be_pending=True)
UNPREPARE = Call("nicbus.claim.unprepare", m.Unprepare, m.Unprepared, may_be_pending=True)
INTEND = Call("nicbus.claim.intend", m.Holds, Empty, may_be_pending=True)
FORGET = Call("nicbus.claim.forget", m.Holds, Empty, may_be_pending=True)
LIST = Call("nicbus.claim.list", m.ListClaims, m.Claims, may_be_pending=True)
GET_NETWORK = Call("nicbus.claim.network", m.AskNetwork, m.Network)
REPORT_CLASSES = Call("nicbus.claim.classes", m.ClassReport, Empty)
REPORT_POOLS = Call("nicbus.claim.pools", m.PoolReport, Empty)
ATTACH = Call("nicbus.pod.attach", m.Attach, m.Attachments, may_be_pending=True)
BEGIN_ATTACH = Call("nicbus.pod.begin", m.Attach, m.Attachments)
DETACH = Call("nicbus.pod.detach", m.Detach, m.Attachments, may_be_pending=True)
SYNC = Call("nicbus.pod.sync", m.Sync, m.Attachments, may_be_pending=True)
SET_RULES = Call("nicbus.pod.rules", SetRules, Empty, may_be_pending=True)
CHANGE_PEERS = Call("nicbus.pod.peers", ChangePeers, Empty, may_be_pending=True)
GET_HOLDER = Call("nicbus.address.holder", m.AskHolder, m.Holder, "plugin")

PROBE_EARLY = Feed("nicbus.claim.probe", m.ProbeEarly)
ATTACHMENT = Feed("nicbus.attachment", m.Attachment)


def detailed_status(service: str) -> Call[AskStatus, m.DetailedStatus]:
    """The same question as `subjects.status`, with the claims of the answer read in full."""
    return Call(status(service).subject, AskStatus, m.DetailedStatus, service)
