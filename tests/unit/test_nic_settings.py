"""Settings that no NIC of the lab has, on a model of a driver behind the kernel's ioctls.

The structs are those of linux/ethtool.h, and the refusals those of net/ethtool/ioctl.c.
"""

import copy
import ctypes
import errno
import os
import struct
from ctypes import c_uint8, c_uint32, c_uint64
from types import SimpleNamespace

import msgspec
import pytest

from nicbus_netagent.kernel import ethtool_netlink, links, netlink, nic_settings, version
from nicbus_netagent.kernel.links import IFF_LOWER_UP, Link
from nicbus_netagent.kernel.netlink import attribute, integer, u32
from nicbus_netagent.kernel.nic_settings import Nic

LINK = Link(index=7, name="data0", flags=IFF_LOWER_UP)
FLOW_RSS, NO_CHANGE, TCP4 = 0x20000000, 0xFFFFFFFF, 1
FEC_AUTO, FEC_OFF, FEC_RS = 2, 4, 8
QUEUES, KEY_BYTES = 4, 40


def c_struct(**fields):
    return type("Struct", (ctypes.Structure,), {"_fields_": list(fields.items())})


def words(*names):
    return dict.fromkeys(names, c_uint32)


FlowSpec = c_struct(
    **words("flow_type"), match=c_uint8 * 144, ring_cookie=c_uint64, **words("location")
)
Rxnfc = c_struct(**words("cmd", "flow_type"), data=c_uint64, fs=FlowSpec, **words("count"))
Rxfh = c_struct(
    **words("cmd", "context", "indir_size", "key_size"),
    hfunc=c_uint8,
    input_xfrm=c_uint8,
    reserved=c_uint8 * 6,
)


def refuse(code):
    raise OSError(code, os.strerror(code))


def hashing(table=(0, 1, 2, 3), key=b"k" * KEY_BYTES, hfunc=1, input_xfrm=0, fields=0xF0):
    return {"table": table, "key": key, "hfunc": hfunc, "input_xfrm": input_xfrm, "fields": fields}


class Driver:
    def __init__(self):
        self.state = SimpleNamespace(
            contexts={0: hashing()},
            rules={},  # By location: the queue and the context.
            fec=FEC_RS,
            tunables={(0x48, 1): u32(256), (0x4E, 1): b"\3"},
            coalescing=[bytes(88)] * QUEUES,
            eee=b"\1",
            speed=25_000,
            pfc=0b1000,
            apps={b"\5\3\x1a\0"},
        )
        self.refusals, self.writes, self.pause_frames = {}, 0, 0

    def ethtool(self, data):
        command, data = integer(data[:4]), bytearray(data)
        if codes := self.refusals.get(command):
            refuse(codes.pop(0))
        self.writes += command in (0x2A, 0x31, 0x32, 0x47, 0x49, 0x4F, 0x51)
        if command in (0x46, 0x47):
            self._rxfh(Rxfh.from_buffer(data), data)
        elif command in (0x29, 0x2A, *range(0x2E, 0x33)):
            self._rxnfc(Rxnfc.from_buffer(data), data)
        elif command == 0x50:
            data[8:12] = u32(self.state.fec)
        elif command == 0x51:
            modes = integer(data[8:12])
            if modes.bit_count() != 1:
                refuse(errno.EINVAL)
            self.state.fec = FEC_AUTO | FEC_RS if modes == FEC_AUTO else modes
        elif command in (0x48, 0x49, 0x4E, 0x4F):
            self._tunable(data)
        elif command == 0x3C:
            data[32:36] = u32(QUEUES)
        elif command == 0x4B:
            queue = integer(data[8:520]).bit_length() - 1
            if integer(data[4:8]) == 0x0F:
                self.state.coalescing[queue] = bytes(data[524:])
            data[524:] = self.state.coalescing[queue]
        else:
            refuse(errno.EOPNOTSUPP)
        return bytes(data)

    def _tunable(self, data):
        command, number, kind, size = struct.unpack_from("=4I", data)
        if (value := self.state.tunables.get((command & ~1, number))) is None:
            refuse(errno.EOPNOTSUPP)
        assert (size, kind) == (len(value), {1: 1, 4: 3}[size])
        if command & 1:
            self.state.tunables[command & ~1, number] = bytes(data[16:])
        else:
            data[16:] = value

    def _rxfh(self, request, data):
        contexts = self.state.contexts
        if request.context == NO_CHANGE:
            request.context = min(set(range(1, 99)) - contexts.keys())
            contexts[request.context] = hashing()
        if (context := contexts.get(request.context)) is None:
            refuse(errno.ENOENT)
        if request.cmd == 0x46:
            if request.indir_size:
                data[24:] = struct.pack("=4I", *context["table"]) + context["key"]
            request.indir_size, request.key_size = 4, KEY_BYTES
            request.hfunc, request.input_xfrm = context["hfunc"], context["input_xfrm"]
            return
        if request.indir_size == 0 and request.context:
            if any(used == request.context for _, used in self.state.rules.values()):
                refuse(errno.EBUSY)
            del contexts[request.context]
        elif request.indir_size == 0:
            context["table"] = hashing()["table"]
        elif request.indir_size != NO_CHANGE:
            context["table"] = struct.unpack_from("=4I", data, 24)
        if request.key_size:
            context["key"] = bytes(data[-request.key_size :])
        context["hfunc"] = request.hfunc or context["hfunc"]
        if request.input_xfrm != 0xFF:
            context["input_xfrm"] = request.input_xfrm

    def _rxnfc(self, request, data):
        rules, spec = self.state.rules, request.fs
        if request.cmd in (0x29, 0x2A):
            if request.flow_type & ~FLOW_RSS != TCP4:
                refuse(errno.EINVAL)
            context = self.state.contexts[request.count if request.flow_type & FLOW_RSS else 0]
            if request.cmd == 0x2A:
                context["fields"] = request.data
            request.data = context["fields"]
        elif request.cmd == 0x2E:
            request.count = len(rules)
        elif request.cmd == 0x30:
            struct.pack_into(f"={len(rules)}I", data, Rxnfc.count.offset + 4, *rules)
        elif request.cmd == 0x2F:
            spec.ring_cookie, request.count = rules[spec.location]
            spec.flow_type = TCP4 | FLOW_RSS * bool(request.count)
        elif request.cmd == 0x31:
            del rules[spec.location]
        elif request.count not in self.state.contexts:
            refuse(errno.EINVAL)
        else:
            rules[spec.location] = spec.ring_cookie, request.count

    def ask(self, _socket, _index, command, _flags=0, body=b""):
        if command == 4:  # Link modes, as a VF has them: forced, and with no way to set them.
            return {2: b"\0", 5: u32(self.state.speed), 6: b"\1"}
        if command == 23:
            return {4: b"\1", 5: self.state.eee}
        if command == 24:
            (self.state.eee,) = netlink.attributes(body).values()
            return {}
        return refuse(errno.EOPNOTSUPP)

    def dump(self, *_):
        return [{2: u32(number)} if number else {} for number in self.state.contexts]

    def dcb(self, kind, payload):
        assert kind in (78, 79)
        ieee = netlink.attributes(netlink.attributes(payload, 4).get(13, b""))
        if kind == 79:
            self.state.pfc = ieee[2][1] if 2 in ieee else self.state.pfc
            apps = {app for _, app in netlink.walk(ieee.get(3, b""))}
            self.state.apps = self.state.apps - apps if payload[1] == 27 else self.state.apps | apps
            return [bytes(4) + attribute(13, b"\0")]
        self.pause_frames += 1
        pfc = struct.pack("=BB6xQ120x", 8, self.state.pfc, self.pause_frames)
        apps = b"".join(attribute(1, app) for app in self.state.apps)
        return [
            bytes(4) + attribute(13, attribute(2, pfc) + attribute(3, apps)) + attribute(14, b"\t")
        ]

    def record(self):
        self.before = copy.deepcopy(self.state)
        self.saved = msgspec.json.encode(nic_settings.read(self.ns, LINK))

    def restore(self, await_carrier=lambda: None):
        saved = msgspec.json.decode(self.saved, type=nic_settings.State)
        nic_settings.clear_the_way(self.ns, LINK.index, saved)
        return nic_settings.restore(
            self.ns, LINK, saved, had_carrier=True, await_carrier=await_carrier
        )


@pytest.fixture
def driver(monkeypatch):
    driver = Driver()
    driver.ns = SimpleNamespace(route=SimpleNamespace(request=driver.dcb))
    monkeypatch.setattr(nic_settings, "_GROUPS", nic_settings._OF_HARDWARE)
    monkeypatch.setattr(Nic, "ethtool", lambda _, data: driver.ethtool(data))
    monkeypatch.setattr(Nic, "exchange", lambda *_: refuse(errno.EOPNOTSUPP))
    monkeypatch.setattr(Nic, "generic", None)
    monkeypatch.setattr(Nic, "name", b"data0")
    monkeypatch.setattr(ethtool_netlink, "ask", driver.ask)
    monkeypatch.setattr(ethtool_netlink, "dump", driver.dump)
    monkeypatch.setattr(links, "get", lambda *_: LINK)
    return driver


@pytest.mark.parametrize("kernel_lists_contexts", [True, False])
def test_a_workloads_rss_goes_with_its_contexts_and_their_rules(
    driver, monkeypatch, kernel_lists_contexts
):
    monkeypatch.setattr(version, "LISTS_RSS_CONTEXTS", kernel_lists_contexts)
    driver.state.contexts[0] = hashing(input_xfrm=1)
    driver.record()
    driver.state.contexts = {0: hashing((3,) * 4, b"w" * KEY_BYTES, 2, 0, 0x30), 1: hashing()}
    driver.state.rules = {5: (0, 1), 9: (2**64 - 1, 0)}

    assert (driver.restore(), driver.state) == ([], driver.before)


def test_the_nodes_context_is_made_again_under_the_number_that_its_rule_names(driver):
    driver.state.contexts[3] = hashing((2, 3, 2, 3), b"n" * KEY_BYTES, fields=0x30)
    driver.state.rules = {1: (0, 3)}
    driver.record()
    driver.state.contexts, driver.state.rules = {0: hashing(), 1: hashing()}, {1: (0, 1)}

    assert (driver.restore(), driver.state) == ([], driver.before)


@pytest.mark.parametrize("fec", [FEC_RS, FEC_AUTO | FEC_RS])
def test_fec_eee_tunables_dcb_and_a_queues_coalescing_come_back(driver, fec):
    state = driver.state
    state.fec = fec
    driver.record()
    state.fec, state.eee, state.pfc, state.apps = FEC_OFF, b"\0", 0xFF, {b"\5\7\x1a\0"}
    state.tunables = {(0x48, 1): u32(0), (0x4E, 1): b"\0"}
    state.coalescing[2] = b"\1" * 88

    assert (driver.restore(), state) == ([], driver.before)


def test_a_nic_that_was_left_alone_is_not_written_to_or_waited_for(driver):
    driver.record()

    assert (driver.restore(await_carrier=pytest.fail), driver.writes) == ([], 0)


def test_each_refusal_is_named_and_the_rest_is_still_put_back(driver):
    driver.record()
    driver.state.fec, driver.state.rules, driver.state.eee = FEC_OFF, {5: (1, 0)}, b"\0"
    driver.refusals = {0x51: [errno.EOPNOTSUPP] * 9, 0x31: [errno.EIO] * 9}

    assert driver.restore() == [
        "FEC (Operation not supported)",
        "the workload's flow rule 5 (Input/output error)",
    ]
    assert driver.state.eee == driver.before.eee


def test_a_driver_in_reset_is_asked_again(driver):
    driver.record()
    driver.state.fec, driver.refusals = FEC_OFF, {0x51: [errno.EBUSY] * 3}

    assert (driver.restore(), driver.state) == ([], driver.before)


def test_a_speed_that_nobody_can_set_is_not_reported(driver):
    driver.record()
    driver.state.speed = 10_000

    assert driver.restore() == []


def test_a_speed_that_was_unknown_without_a_link_is_no_change(driver):
    driver.state.speed = 0xFFFFFFFF
    driver.record()
    driver.state.speed = 25_000

    assert driver.restore(await_carrier=lambda: pytest.fail("it waited for carrier")) == []


def test_what_differs_only_until_the_carrier_comes_is_not_written(driver):
    driver.record()
    driver.state.fec = FEC_OFF

    notes = driver.restore(await_carrier=lambda: setattr(driver.state, "fec", FEC_RS))

    assert (notes, driver.writes) == ([], 0)


@pytest.mark.parametrize(("answer", "left"), [(errno.EIO, {5: (1, 0)}), (errno.EOPNOTSUPP, {})])
def test_rules_that_could_not_be_read_stay_but_a_nic_that_had_no_way_to_have_any_gets_none(
    driver, answer, left
):
    driver.refusals = {0x2E: [answer]}
    driver.record()
    driver.state.rules = {5: (1, 0)}

    assert (driver.restore(), driver.state.rules) == ([], left)
