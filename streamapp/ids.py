"""Ids that sort by the time they were made."""

import secrets
import time
from uuid import UUID


def uuid7() -> UUID:
    milliseconds, fraction = divmod(time.time_ns(), 10**6)
    ordered = milliseconds << 16 | 0x7000 | fraction * 4096 // 10**6
    return UUID(int=ordered << 64 | 0b10 << 62 | secrets.randbits(62))
