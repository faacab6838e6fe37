"""Keeps a worker as fast as when it was new.

CPython hands out free blocks in the reverse of the order in which they were freed. So each chunk's objects
lie more scattered than the last one's, and loops over them wait ever longer for memory.
"""

import sys

_RECORDS_BETWEEN_SORTS = 150_000
_BLOCK_SIZES = range(48, 177, 16)  # those of short texts, numbers, records and rows
_BYTES_OF_EACH = 2**21

_records = 0


def make_room(records: int) -> None:
    """Call it while no chunk is in memory, before the objects of so many records are made."""
    global _records
    _records += records
    if _records >= _RECORDS_BETWEEN_SORTS:
        _records = 0
        for size in _BLOCK_SIZES:
            _sort_free_blocks(size)


def _sort_free_blocks(size: int) -> None:
    """Takes them, and frees them again by their addresses."""
    blocks = list(map(bytes, [size - sys.getsizeof(b"")] * (_BYTES_OF_EACH // size)))
    blocks.sort(key=id)
