"""Which connections change the inventory, and when the node has to look again."""

import math

from nicbus_netagent.discovery.connections import Use
from nicbus_netagent.discovery.usage import LASTING_S, RECONNECT_S, Damper

NFS, ISCSI = Use(2, "NFS", 700), Use(2, "iSCSI", 40000)


def started_with(*uses):
    damper = Damper()
    assert damper.update(uses, 0) == math.inf
    return damper


def test_one_short_connection_after_another_withholds_nothing():
    damper = started_with()
    for number in range(1, 10):
        damper.update([Use(2, "HTTP", 40000 + number)], number * LASTING_S)
        assert damper.withheld == {}


def test_a_new_connection_is_looked_at_once_more_and_then_costs_no_look():
    damper = started_with()
    assert damper.update([NFS], 10) == 10 + LASTING_S
    assert damper.update([NFS], 10 + LASTING_S) == math.inf
    assert damper.withheld == {2: "NFS"}


def test_a_link_stays_withheld_while_its_client_connects_again():
    damper = started_with(NFS)
    assert damper.update([], 60) == 60 + RECONNECT_S
    again = NFS._replace(local_port=701)
    for now in (59 + RECONNECT_S, 60 + RECONNECT_S, 59 + RECONNECT_S + LASTING_S):
        damper.update([again], now)
        assert damper.withheld == {2: "NFS"}


def test_a_link_is_offered_again_once_it_has_been_unused_for_a_while():
    damper = started_with(NFS)
    assert damper.update([], damper.update([], 60)) == math.inf
    assert damper.withheld == {}


def test_the_reason_stays_the_same_for_as_long_as_it_is_true():
    damper = started_with(NFS, ISCSI)
    damper.update([ISCSI, NFS], 60)
    assert damper.withheld == {2: "NFS"}
    damper.update([ISCSI], 120)
    assert damper.withheld == {2: "iSCSI"}
