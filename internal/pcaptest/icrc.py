"""Checks the ICRCs in a capture, and prints how many there were."""

import sys
import zlib

from scapy.contrib.roce import BTH
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.utils import RawPcapReader

TRIMMED = 0x02


def over_ipv4(frame):
    return IP(frame)[BTH].compute_icrc(b"")


def over_ipv6(frame):
    """Scapy 2.5 computes no ICRC over IPv6, so this masks the fields through its layers."""
    ip = IPv6(frame)
    ip.tc, ip.fl, ip.hlim = 0xFF, 0xFFFFF, 0xFF
    ip[UDP].chksum = 0xFFFF
    ip[BTH].fecn, ip[BTH].becn, ip[BTH].resv6 = 1, 1, 0x3F
    return zlib.crc32(b"\xff" * 8 + bytes(ip)[:-4]).to_bytes(4, "little")


checked = 0
for number, (frame, _) in enumerate(RawPcapReader(sys.argv[1]), 1):
    bth, compute = (28, over_ipv4) if frame[0] >> 4 == 4 else (48, over_ipv6)
    if frame[bth + 4] & TRIMMED:
        continue
    want = compute(frame)
    if frame[-4:] != want:
        sys.exit(f"packet {number} has the ICRC {frame[-4:].hex()}, and scapy computes {want.hex()}")
    checked += 1
print(checked)
