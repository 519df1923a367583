"""What the gate dra.net/NetworkReady is to say, at each stage of a pod's life."""

from msgspec.structs import replace

from nicbus.bus.claim_messages import Condition
from nicbus.kube.pods import PodSpec
from nicbus_plugin.effects.readiness_gate import verdict_on
from nicbus_plugin.lifecycle import inputs
from tests.support.lifecycle import POD, SANDBOX, Core, a_pod, attachment

WELL = (Condition("Ready", True, "NetworkDeviceReady"),)
DEAD = (Condition("Ready", False, "NoCarrier", "data0 has no carrier"),)


def verdict(core):
    return verdict_on(core.node.pods[POD.uid])


def test_the_gate_opens_with_the_attach_and_follows_each_condition_of_a_device():
    core = Core()
    core.prepare()
    assert verdict(core) is None
    core.call(inputs.RunSandbox, SANDBOX)
    assert verdict(core)[:2] == ("False", "NotAttached")
    core.attach()
    assert verdict(core).status == "True"

    core.give(attachment(interface_name="net1", conditions=DEAD))
    assert verdict(core) == ("False", "NoCarrier", "net1: data0 has no carrier")
    core.give(attachment(conditions=(*WELL, Condition("NetworkReady", False, "DHCPLeaseLost"))))
    assert verdict(core) == ("False", "DHCPLeaseLost", "data0: DHCPLeaseLost")
    unreachable = Condition("Reachable", False, "Unreachable", "net1 (device data0): no answer")
    core.give(attachment(interface_name="net1", conditions=(*WELL, unreachable)))
    assert verdict(core) == ("False", "Unreachable", unreachable.message)
    core.give(attachment(conditions=WELL))
    assert verdict(core).status == "True"


def test_a_bond_needs_only_one_port():
    core, dead = Core().start(), attachment(interface_name="bond0", conditions=DEAD)
    [port] = dead.devices
    core.give(replace(dead, devices=(port, replace(port, device="data1", conditions=WELL))))
    assert verdict(core).status == "True"
    core.give(replace(dead, devices=(port, replace(port, device="data1"))))
    assert verdict(core).status == "False"


def test_a_restarted_plugin_goes_by_its_checkpoint_and_then_waits_for_netagent():
    core, restarted = Core().start(), Core()
    core.give(attachment(conditions=DEAD))
    restarted.give(inputs.Start(dict(core.saved), True))
    restarted.give(inputs.PodChanged(a_pod()))
    assert verdict(restarted) == verdict(core)
    restarted.give(inputs.Synchronize([inputs.ListedSandbox(SANDBOX, True, [])]))
    assert restarted.node.pods[POD.uid].live_sandbox
    assert verdict(restarted) is None


def test_a_pod_with_no_device_is_not_held_up():
    core = Core()
    core.give(inputs.PodChanged(replace(a_pod(), spec=PodSpec())))
    assert verdict(core)[:2] == ("True", "NoDevices")
