"""LLDP frames, made by hand."""


def tlv(kind, value):
    return (kind << 9 | len(value)).to_bytes(2) + value


def frame(switch=b"leaf1", port=b"\x05Ethernet1/1", ttl_s=120, more=b""):
    chassis = tlv(1, b"\x04" + bytes.fromhex("02005e005301"))
    header = bytes.fromhex("0180c200000e 02005e005301 88cc")
    named = tlv(5, switch) if switch else b""
    return header + chassis + tlv(2, port) + tlv(3, ttl_s.to_bytes(2)) + named + more + tlv(0, b"")


def frame_size(size):
    return tlv(127, bytes.fromhex("00120f04") + size.to_bytes(2))
