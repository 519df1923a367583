import itertools
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nicbus_plugin.nri import framing
from nicbus_plugin.nri.framing import Decoder, Message, ProtocolError

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)

bodies = st.binary(max_size=40) | st.integers(4000, 9000).map(lambda size: b"x" * size)
messages = st.builds(
    Message, st.sampled_from([1, 2]), st.integers(0, 2**32 - 1), st.integers(0, 255), bodies
)
cuts = st.lists(st.integers(0, 30_000), max_size=12)


def frame(channel, payload):
    return struct.pack(">II", channel, len(payload)) + payload


def ttrpc(message):
    return struct.pack(">IIBB", len(message.body), message.stream, message.kind, 0) + message.body


def pieces(data, places):
    edges = [0, *sorted(place % (len(data) + 1) for place in places), len(data)]
    return [data[start:end] for start, end in itertools.pairwise(edges)]


def decode(chunks):
    decoder = Decoder()
    return [message for chunk in chunks for message in decoder.feed(chunk)]


def test_a_message_has_the_layout_that_the_runtime_reads():
    wire = framing.encode(2, 1, framing.REQUEST, b"hi")
    assert wire.hex(" ") == "00 00 00 02 00 00 00 0c 00 00 00 02 00 00 00 01 01 00 68 69"
    assert decode(bytes([byte]) for byte in wire) == [Message(2, 1, 1, b"hi")]


@seeded
@given(st.lists(messages, max_size=5), cuts)
def test_messages_survive_any_cutting_of_the_socket_stream(sent, places):
    wire = b"".join(framing.encode(*message) for message in sent)
    assert decode(pieces(wire, places)) == sent


@seeded
@given(st.lists(messages, max_size=6), cuts, st.randoms(use_true_random=False))
def test_channels_may_be_framed_and_interleaved_in_any_way(sent, places, random):
    queues = {7: [frame(7, b"for nobody")]}
    for channel in (1, 2):
        stream = b"".join(ttrpc(message) for message in sent if message.channel == channel)
        queues[channel] = [frame(channel, piece) for piece in pieces(stream, places)]
    turns = [channel for channel, frames in queues.items() for _ in frames]
    random.shuffle(turns)

    got = decode(queues[channel].pop(0) for channel in turns)

    assert sorted(got, key=lambda m: m.channel) == sorted(sent, key=lambda m: m.channel)


@seeded
@given(messages)
def test_no_frame_that_is_sent_is_over_4096_bytes(message):
    wire, sizes = framing.encode(*message), []
    while wire:
        sizes.append(struct.unpack_from(">I", wire, 4)[0])
        wire = wire[8 + sizes[-1] :]
    assert max(sizes) <= 4096
    assert sum(sizes) == 10 + len(message.body)


@seeded
@given(
    st.lists(messages, min_size=1, max_size=3),
    st.lists(st.tuples(st.integers(0, 60), st.integers(0, 255)), min_size=1, max_size=4),
    cuts,
)
def test_damaged_input_gives_the_same_outcome_however_it_is_cut(sent, damage, places):
    wire = bytearray(b"".join(framing.encode(*message) for message in sent))
    for place, byte in damage:
        wire[place % len(wire)] = byte

    def outcome(chunks):
        try:
            return decode(chunks)
        except ProtocolError as error:
            return str(error)

    assert outcome(pieces(bytes(wire), places)) == outcome([bytes(wire)])


def test_an_oversized_message_is_dropped_and_the_next_is_read():
    huge = framing.encode(1, 1, 1, bytes(framing.MAX_BODY_BYTES + 1))
    wire = huge + framing.encode(1, 3, 1, b"next")
    assert decode(pieces(wire, [5, 70_000])) == [Message(1, 1, 1, None), Message(1, 3, 1, b"next")]


def test_an_oversized_frame_is_refused_from_its_header():
    with pytest.raises(ProtocolError, match="4294967295 bytes"):
        Decoder().feed(struct.pack(">II", 1, 2**32 - 1))
